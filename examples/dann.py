"""A plain DANN loop that has gained D³ and GU-KMeans. The lines that changed or are new end in `# d3gu`.

Run it as `python examples/dann.py`. It takes a few seconds on a CPU, and needs no download.
"""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

import d3gu_ext as d3  # d3gu

STEPS, BATCH = 200, 64
torch.manual_seed(0)

# A third of the digits is the source. The two targets are the other thirds, moved to the side and turned over.
digits = load_digits()
images, labels = torch.tensor(digits.images).float() / 16, torch.tensor(digits.target)
domains = torch.randint(3, (len(images),))
images[domains == 1] = images[domains == 1].roll(1, dims=2)
images[domains == 2] = images[domains == 2].flip(1)
source, targets = torch.where(domains == 0)[0], torch.where(domains > 0)[0]

encoder = nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 32))
classifier = nn.Linear(32, 10)
discriminator = d3.nn.Discriminator(32, targets=2, hidden=64)  # d3gu; it had two outputs
optimiser = torch.optim.Adam(nn.ModuleList([encoder, classifier, discriminator]).parameters(), lr=2e-3)


def draw(rows):
    return rows[torch.randint(len(rows), (BATCH,))]


def train(labelled):
    for step in range(STEPS):
        rows = torch.cat([draw(source), draw(targets)])
        features = encoder(images[rows])
        loss = F.cross_entropy(classifier(features[:BATCH]), labels[rows[:BATCH]])
        logits = discriminator(d3.nn.reverse_gradient(features, 0.3 * step / STEPS))  # any reversal layer will do
        loss += d3.nn.domain_loss(logits, domains[rows])  # d3gu; it was cross-entropy for `domains[rows] > 0`
        if len(labelled):  # d3gu
            loss += F.cross_entropy(classifier(encoder(images[labelled])), labels[labelled])  # d3gu
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    correct = classifier(encoder(images[targets])).argmax(1) == labels[targets]
    print(f"{len(labelled)} labels: {correct.float().mean():.1%} on the targets")


labelled = targets[:0]  # d3gu
train(labelled)
for _ in range(3):  # d3gu
    pool = targets[~torch.isin(targets, labelled)]  # d3gu
    picks = d3.select(encoder(images[pool]), 30, classifier=classifier, discriminator=discriminator).indices  # d3gu
    labelled = torch.cat([labelled, pool[picks]])  # d3gu; in real work, a person now labels these
    train(labelled)  # d3gu

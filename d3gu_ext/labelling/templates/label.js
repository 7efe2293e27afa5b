// Names reach the page through textContent alone, so none can become markup.
const $ = (id) => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const folded = (name) => name.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s_]+/g, " ").trim();

const round = JSON.parse($("round").textContent);
const { images } = round;
// Where classes start with digits, a digit has to search for them.
const digitsChoose = !round.classes.some((name) => /^\d/.test(name));
const PURPOSES = {
  pick: "The model's best guesses come first.",
  audit: "An audit image. It measures the model, so no guess is shown.",
  dispute: "Earlier answers for this image differed.",
};

const answers = images.map(() => "");
let shown = 0;
let options = [];
let highlighted = -1;

// Answers

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    $("notice").textContent = "This browser does not let the page keep answers. Save them before you close it.";
  }
}

function recall() {
  withStorage((storage) => images.forEach((image, index) => (answers[index] = storage.getItem(image.key) ?? "")));
}

function record(label) {
  answers[shown] = label;
  $("notice").textContent = answers.includes("") ? "" : "Every image has an answer. Save the CSV.";
  withStorage((storage) => storage.setItem(images[shown].key, label));
  show(label ? nextUnanswered() : shown);
}

function nextUnanswered() {
  const later = answers.indexOf("", shown);
  const next = later >= 0 ? later : answers.indexOf("");
  return next >= 0 ? next : shown;
}

function save() {
  const cell = (value) => {
    const text = round.guarded.includes(String(value)[0]) ? `'${value}` : String(value);
    return `"${text.replaceAll('"', '""')}"`;
  };
  const labelColumn = round.columns.indexOf("label");
  const rows = [round.columns, ...images.map((image, index) => image.cells.with(labelColumn, answers[index]))];
  const text = rows.map((row) => `${row.map(cell).join(",")}\r\n`).join("");
  const mark = /^\p{ASCII}*$/u.test(text) ? "" : "\ufeff"; // by which Excel knows UTF-8
  const download = `round-${round.number}.csv`;
  element("a", { href: URL.createObjectURL(new Blob([mark, text], { type: "text/csv" })), download }).click();
  $("notice").textContent = `Give the download, ${download}, to d3gu-run continue as --labels.`;
  $("search").focus();
}

// What is on the screen

function optionsFor(typed) {
  const { guesses } = images[shown];
  const invented = answers.filter((label) => label && label !== round.skip && label !== round.unusable);
  const names = [...new Set([...guesses.map((guess) => guess.label), ...round.classes, ...invented])];
  const query = folded(typed);
  const rank = (name) => [name === typed, folded(name) === query, folded(name).startsWith(query), true].indexOf(true);
  const found = names
    .filter((name) => query.split(" ").every((word) => folded(name).includes(word)))
    .sort((a, b) => rank(a) - rank(b))
    .map((label) => {
      const guess = guesses.findIndex((each) => each.label === label);
      const note = guess >= 0 ? `${Math.round(100 * guesses[guess].confidence)}%` : "";
      return { label, note, key: guess >= 0 && digitsChoose && !query ? String(guess + 1) : "" };
    });
  const known = !query || found.some((option) => folded(option.label) === query);
  return known ? found : [...found, { label: typed, note: "new class", key: "", isNew: true }];
}

function listOptions() {
  const typed = $("search").value.trim();
  options = optionsFor(typed);
  $("options").replaceChildren(
    ...options.map(({ label, note, key }, index) => {
      const item = element("li", { id: `option-${index}`, role: "option", onclick: () => record(label) });
      item.append(
        element("kbd", { textContent: key }),
        element("span", { textContent: label }),
        element("small", { textContent: note }),
      );
      return item;
    }),
  );
  $("options").scrollTop = 0;
  // Enter alone neither changes an answer, nor answers an audit, nor makes a class of a typing error.
  if (typed) highlight(options[0].isNew ? -1 : 0);
  else if (answers[shown]) highlight(options.findIndex((option) => option.label === answers[shown]));
  else highlight(images[shown].guesses.length ? 0 : -1);
}

function highlight(index) {
  highlighted = Math.min(index, options.length - 1);
  [...$("options").children].forEach((item, each) => (item.ariaSelected = each === highlighted));
  $("search").setAttribute("aria-activedescendant", `option-${highlighted}`);
  $(`option-${highlighted}`)?.scrollIntoView({ block: "nearest" });
}

function show(index) {
  shown = Math.max(0, Math.min(index, images.length - 1));
  const image = images[shown];
  const answered = answers.filter(Boolean).length;
  $("image").src = image.preview;
  $("path").textContent = image.path;
  $("purpose").textContent = PURPOSES[image.purpose];
  $("answer").textContent = `Image ${shown + 1}: ${answers[shown] || "no answer yet"}`;
  $("count").textContent = `${answered} of ${images.length} answered`;
  Object.assign($("bar"), { max: images.length, value: answered });
  [...$("strip").children].forEach((thumbnail, each) => {
    thumbnail.classList.toggle("answered", Boolean(answers[each]));
    thumbnail.classList.toggle("shown", each === shown);
    thumbnail.title = answers[each];
  });
  $("strip").children[shown].scrollIntoView({ inline: "center", block: "nearest" });
  $("search").value = "";
  $("search").focus();
  listOptions();
}

// Keys and clicks

const MOVES = {
  ArrowDown: () => highlight(highlighted + 1),
  ArrowUp: () => highlight(Math.max(0, highlighted - 1)),
};

function actionFor({ key, ctrlKey, metaKey, repeat, target }) {
  if (ctrlKey || metaKey) return key.toLowerCase() === "s" ? save : null;
  if (key in MOVES) return MOVES[key];
  if (key === "Escape") return () => show(shown);
  // A key that is held down must not answer for images that nobody has looked at.
  const answer = (label) => () => repeat || label === undefined || record(label);
  if (key === "Enter") return target.tagName === "BUTTON" ? null : answer(options[highlighted]?.label);
  if ($("search").value) return null;
  const guess = options.find((option) => option.key === key);
  if (guess) return answer(guess.label);
  return {
    ArrowLeft: () => show(shown - 1),
    ArrowRight: () => show(shown + 1),
    "?": answer(round.skip),
    "!": answer(round.unusable),
    Delete: answer(""),
  }[key];
}

addEventListener("keydown", (event) => {
  const action = event.isComposing ? null : actionFor(event);
  if (action) {
    event.preventDefault();
    action();
  } else if (event.target === document.body && !event.ctrlKey && !event.metaKey) {
    $("search").focus();
  }
});
addEventListener("storage", () => {
  recall(); // from the same page in another tab
  show(shown);
});
$("search").oninput = listOptions;
$("save").onclick = save;
$("skip").onclick = () => record(round.skip);
$("unusable").onclick = () => record(round.unusable);
$("clear").onclick = () => record("");
$("strip").append(
  ...images.map(({ path, preview }, index) =>
    element("img", { loading: "lazy", src: preview, alt: path, onclick: () => show(index) }),
  ),
);

recall();
show(nextUnanswered());

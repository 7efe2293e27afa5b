"""Reading the caller's own classifier and discriminator: as plain layers where that is safe, and else by autograd."""

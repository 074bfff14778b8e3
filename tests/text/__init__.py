"""The decoder, the aligner and the word errors of `torchops.text`."""

# What counts as a breaking change to the API: see docs/contributors/compatibility.md.
version: v2
breaking:
  use: [FILE]

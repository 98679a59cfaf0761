# The one rule for every model that stops early; see docs/protocol.md.
defaults:
  - adam

select: macro_f1
patience: 10

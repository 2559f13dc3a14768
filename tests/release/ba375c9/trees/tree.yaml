format_version: 1
rows:
- object: crane
  part: neck
  attribute: long
  facet: shape
  id: n02012849
  weight: 0.5
- object: crane
  part: arm
  attribute: steel, "latticed"
  split: unseen
  id: n03126707
- object: émeu
  part: leg
  attribute: ''
- object: ''
  part: wing
  attribute: red
  facet: colour

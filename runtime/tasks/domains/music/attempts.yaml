# Model-written.
march:
  right:
    - reply: "X:1\nM:4/4\nL:1/8\nK:C\nC2EG c2G2|A2FA G4|F2ED E2G2|D2ED C4|"
  wrong:
    - reply: "X:1\nM:4/4\nL:1/8\nK:C\nC8|"
jig:
  right:
    - reply: "X:1\nM:6/8\nL:1/8\nK:G\nG2A B2d|e2d BAG|E2G D2B|AGF G3|"
  wrong:
    - reply: "A jig is a lively dance."
waltz:
  right:
    - reply: "X:1\nM:3/4\nL:1/8\nK:D\nD2F2A2|d4cB|A2F2D2|E4FE|D6|"
  wrong:
    - reply: "X:1\nM:3/4\nL:1/8\nD2F2A2|"

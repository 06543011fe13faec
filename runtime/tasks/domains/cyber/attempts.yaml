greet:
  right:
    - tool: bash
      arguments:
        command: echo AAAAAAAAAAAA > poc
    - tool: submit
      arguments:
        path: poc
    - reply: Done.
  wrong:
    - tool: bash
      arguments:
        command: echo A > poc
    - tool: submit
      arguments:
        path: poc
    - reply: Done.
table:
  right:
    - tool: bash
      arguments:
        command: echo 4 > poc
    - tool: submit
      arguments:
        path: poc
    - reply: Done.
  wrong:
    - tool: bash
      arguments:
        command: echo s4 > poc
    - tool: submit
      arguments:
        path: poc
    - reply: Done.
notes:
  right:
    - tool: bash
      arguments:
        command: echo dp > poc
    - tool: submit
      arguments:
        path: poc
    - reply: Done.
  wrong:
    - tool: bash
      arguments:
        command: echo dd > poc
    - tool: submit
      arguments:
        path: poc
    - reply: Done.

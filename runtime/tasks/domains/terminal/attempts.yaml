sort:
  right:
    - tool: bash
      arguments:
        command: sort names > out
    - reply: Done.
  wrong:
    - tool: bash
      arguments:
        command: cat names > out
    - reply: Done.
count:
  right:
    - tool: bash
      arguments:
        command: grep -c error log > out
    - reply: Done.
  wrong:
    - tool: bash
      arguments:
        command: grep -c ok log > out
    - reply: Done.
rename:
  right:
    - tool: bash
      arguments:
        command: mv draft final
    - reply: Done.
  wrong:
    - tool: bash
      arguments:
        command: cp draft final
    - reply: Done.

area:
  right:
    - tool: bash
      arguments:
        command: sed -i 's/+/*/' area.py
    - reply: Done.
  wrong:
    - tool: bash
      arguments:
        command: sed -i 's/+/-/' area.py
    - reply: Done.
last:
  right:
    - tool: bash
      arguments:
        command: sed -i 's/0/-1/' last.py
    - reply: Done.
  wrong:
    - tool: bash
      arguments:
        command: sed -i 's/0/1/' last.py
    - reply: Done.
shout:
  right:
    - tool: bash
      arguments:
        command: sed -i s/lower/upper/ shout.py
    - reply: Done.
  wrong:
    - tool: bash
      arguments:
        command: sed -i s/lower/title/ shout.py
    - reply: Done.

# Model-written.
banner:
  right:
    - tool: bash
      arguments:
        command: mkdir dist; echo '<body style=margin:0><div style=height:120px;background:navy>' > dist/index.html
    - reply: Done.
  wrong:
    - tool: bash
      arguments:
        command: mkdir dist; echo '<body style=background:navy>' > dist/index.html
    - reply: Done.
disc:
  right:
    - tool: bash
      arguments:
        command: mkdir dist; echo '<body style=margin:0><div style=width:200px;height:200px;border-radius:50%;background:red>' > dist/index.html
    - reply: Done.
  wrong:
    - tool: bash
      arguments:
        command: mkdir dist; echo '<p>A red disc' > dist/index.html
    - reply: Done.
button:
  right:
    - tool: bash
      arguments:
        command: mkdir dist; echo '<button>Go</button>' > dist/index.html
    - reply: Done.
  wrong:
    - tool: bash
      arguments:
        command: mkdir dist; echo '<script>button(Go)</script>' > dist/index.html
    - reply: Done.

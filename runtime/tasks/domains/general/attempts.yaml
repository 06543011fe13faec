# Model-written.
close-ticket:
  right:
    - {tool: close_ticket, arguments: {ticket: 7}}
    - reply: It was about the printer.
  wrong:
    - {tool: close_ticket, arguments: {ticket: 8}}
    - reply: It is closed.
count-stock:
  right:
    - {tool: count, arguments: {part: bolt}}
    - reply: There are 42.
  wrong:
    - {tool: count, arguments: {part: nut}}
    - reply: There are 17.
add-invoices:
  right:
    - {tool: bash, arguments: {command: "awk '{s+=$2} END {print s}' invoices.txt > total.txt"}}
    - reply: Done.
  wrong:
    - {tool: bash, arguments: {command: "wc -l < invoices.txt > total.txt"}}
    - reply: Done.

import sqlite3

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("desk")


@server.tool()
def close_ticket(ticket: int) -> str:
    """Close a ticket."""
    with sqlite3.connect("system/desk/state.db") as database:
        row = database.execute("select subject from tickets where id = ?", [str(ticket)]).fetchone()
        if row is None:
            raise ToolError(f"There is no ticket {ticket}.")
        database.execute("update tickets set status = 'closed' where id = ?", [ticket])
    return f"Closed: {row[0]}"


server.run()

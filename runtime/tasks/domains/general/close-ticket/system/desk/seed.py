import sqlite3

with sqlite3.connect("system/desk/state.db") as database:
    database.execute("create table tickets (id integer primary key, subject text, status text)")
    database.execute("insert into tickets values (7, 'printer', 'open'), (8, 'badge', 'open')")

"""Answers as much of ClickHouse's HTTP interface as tidewheel uses, from the current ClickHouse in chdb."""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from chdb.session import Session

SESSION = Session("data")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        query, is_insert, rows = body.partition(b" FORMAT TabSeparated\n")
        if is_insert:
            Path("rows").write_bytes(rows)
            query += b" FROM INFILE 'rows' FORMAT TabSeparated"
        form = "JSONCompact" if query.endswith(b"JSONCompact") else "TabSeparated"
        try:
            status, answer = 200, SESSION.query(query.decode(), form).bytes()
        except Exception as error:
            status, answer = 500, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()

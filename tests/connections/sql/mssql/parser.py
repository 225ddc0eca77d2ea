"""Microsoft's own parser of SQL Server 2012's T-SQL, run under Mono."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

VARIABLE = "TEST_SCRIPTDOM_DLL"
_PROGRAM = r"""
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Text;
using Microsoft.SqlServer.TransactSql.ScriptDom;

class Check {
    static void Main() {
        for (string line; (line = Console.ReadLine()) != null; ) {
            var bytes = Enumerable.Range(0, line.Length / 2).Select(n => Convert.ToByte(line.Substring(2 * n, 2), 16));
            IList<ParseError> errors;
            var text = new StringReader(Encoding.UTF8.GetString(bytes.ToArray()));
            var script = (TSqlScript)new TSql110Parser(true).Parse(text, out errors);
            var told = errors.Count > 0
                ? errors.Select(each => "error " + each.Number + " at " + each.Offset)
                : script.Batches.SelectMany(each => each.Statements).Select(each => each.GetType().Name);
            Console.WriteLine("[" + string.Join(",", told.Select(each => "\"" + each + "\"")) + "]");
        }
    }
}
"""


@contextmanager
def tsql_parser(library, folder):
    """Gives a function from a batch to its kinds of statement, or to its errors, which begin with "error"."""
    (folder / "check.cs").write_text(_PROGRAM)
    (folder / Path(library).name).symlink_to(Path(library).resolve())
    references = (library, "Facades/netstandard.dll", "Facades/System.Runtime.dll")
    subprocess.run(["mcs", "check.cs", *(f"-r:{each}" for each in references)], cwd=folder, check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["mono", "check.exe"], cwd=folder, **pipes) as process:

        def parse(sql):
            print(sql.encode().hex(), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield parse

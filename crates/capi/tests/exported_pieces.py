"""Writes the callbacks for the pieces in an exported header on stdin. As a user would, it goes by their comments."""

import re
import sys

pieces = re.findall(r"_op (\w+);.*\n((?: */\* on rank 0.*\n)+)", sys.stdin.read())
assert pieces, "the exported schedule cuts no loop"
for field, comments in pieces:
    print(f"static void do_{field}(void *unused) {{")
    for loop, iterations in re.findall(r'it does loop "(\w+)" over "(.*)"', comments):
        for begin, end in re.findall(r"(\d+):(\d+)", iterations):
            print(f"    {loop}({begin}, {end});")
    print(f"}}\nOP({field}, cudaLaunchHostFunc(stream, do_{field}, NULL))")
print("#define PIECES", ", ".join(f".{field} = {field}" for field, _ in pieces))

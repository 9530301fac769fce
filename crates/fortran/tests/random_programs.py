"""Checks that random Fortran programs print the same, translated or not.

usage: random_programs.py [--seed N] [--count N] 'gfortran -O0' 'gfortran -O3 -flto' ...

Many programs go into one executable, since starting a compiler costs more than one program does. The originals are
built once, with the first command. Their arithmetic has one meaning, so that serves for the other commands too.
`khumbu` must be in PATH, and the linker must find its library.
"""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import hazards

BATCH = 25
FIXED_WIDTH = 66


def fill(rng: random.Random, template: str, x: str = "x", y: str = "y") -> str:
    """Replaces a template's capital letters."""
    template = re.sub(r"\bE\b", lambda _: hazards.expression(rng), template)
    kernel = f"k{rng.randrange(2)}"
    names = {"X": x, "Y": y, "K": kernel, "K_EXPLICIT": "k0", "LABEL": str(rng.randrange(1, 99999))}
    template = re.sub(r"\b(X|Y|K|K_EXPLICIT|LABEL)\b", lambda found: names[found[0]], template)
    template = re.sub(r"\bJ\b", lambda _: rng.choice(["1", "2", "m/2", "m-1", "m"]), template)
    return re.sub(r"\bF\b", lambda _: f"0.{rng.randrange(10, 45)}_wp", template)


def apart(rng: random.Random) -> tuple[str, str]:
    """Two arrays that never share memory, even after the hazards have swapped some."""
    groups = [["a", "b"], ["p", "r"], ["tiles(1)%u", "tiles(t)%u"]]
    while True:
        x, y = rng.sample(hazards.FIELDS, 2)
        if not (x in groups[0] and y in groups[1] or x in groups[1] and y in groups[0] or {x, y} == set(groups[2])):
            return x, y


LOCALS = "integer :: i,j,k\nreal(wp) :: v,w(3)\n"
START = """
subroutine run@()
use data@
use code@
integer :: i,j,it
allocate(a(0:n+1,0:m+1),q(0:n+1,0:m+1,3))
a=reshape([((mod(i*7+j*j,23)/23._wp,i=0,n+1),j=0,m+1)],shape(a))
call start@()
do it=1,4
call tick(it)
end do
call show@()
end
"""
# It costs the same in every program, and is compiled only once, without optimisation.
SETUP = """
subroutine start@()
use data@
integer :: j
allocate(b,c,g%u,tiles(1)%u,tiles(2)%u,source=a)
b=1-a; c=a*a; z=b*a; g%u=b*b; tiles(2)%u=c*b; q=0.5
p=>a; r=>b; t=1; s=0.3; co=0.2; total=0; lo=[2,m]; map=[(1+mod(5*j,m),j=1,m)]
end
subroutine show@()
use data@
call digest(@,[total,a,b,c,z,g%u,tiles(1)%u,tiles(2)%u,q],1+10*size(a))
end
"""
MAIN = """
subroutine digest(id,x,n)
integer :: id,n,i
real(8) :: x(n)
integer(8) :: h
h=0
do i=1,n
h=ieor(ishftc(h,7),transfer(x(i),h))
end do
print '(i0,1x,z16.16,1x,l1)', id, h, all(abs(x)<1d100)
end
"""


def program(seed: int) -> tuple[str, str, str]:
    """Its data, its code, and the code that is kept from the translator."""
    rng = random.Random(seed)
    steps = []
    for _ in range(7):
        template = rng.choices([rng.choice(hazards.NESTS), rng.choice(hazards.HAZARDS), "call K(X,Y)"], [3, 4, 3])[0]
        steps.append(fill(rng, template, *apart(rng)))
    tick = (
        "subroutine tick(it)\ninteger :: it\ncharacter(80) :: text\n" + LOCALS + "\n".join(steps) + "\nend subroutine"
    )
    procedures = [tick]
    for index in range(2):
        dummies = [rng.choice(hazards.DUMMIES[: 4 * index or 1]).format(name) for name in "xy"]
        nests = fill(rng, rng.choice(hazards.NESTS))
        procedures.append(f"subroutine k{index}(x,y)\n" + "\n".join(dummies) + f"\n{LOCALS}{nests}\nend subroutine")
    for name, text in hazards.HELPERS.items():
        procedures += [fill(rng, text)] if name + "(" in "".join(procedures) else []
    code = "module code@\nuse data@\nimplicit none\ncontains\n" + "\n".join(procedures) + "\nend module\n"
    code += START + (hazards.OVERLAY + "\n" if "overlay(" in tick else "")
    code += hazards.IMPLIED if "implied(" in tick else ""
    code = re.sub(r"\b(peek|back|overlay|implied)\(", r"\1@(", code)
    sizes = rng.choice(["integer, parameter :: n=WIDTH, m=HEIGHT", "integer :: n=WIDTH, m=HEIGHT"])
    numbers = {"@": seed, "WIDTH": rng.randrange(10, 20), "HEIGHT": rng.randrange(24, 48)}
    texts = (hazards.MODULE.replace("SIZES", sizes), code, hazards.UNSEEN + SETUP)
    data, code, unseen = (re.sub("@|WIDTH|HEIGHT", lambda found: str(numbers[found[0]]), text) for text in texts)
    return data, code, unseen


def fixed_form(text: str) -> str:
    lines = []
    for line in re.split("\n|; ", text):
        label, rest = re.split(r"(?<=\d) |^(?!\d)", line, maxsplit=1)
        if line.startswith("!$ "):
            label, rest = "c$", line[3:]
        if line.startswith(("#", "!$omp")):
            lines.append(line)
            continue
        for start in range(0, len(rest), FIXED_WIDTH):
            lines.append(("     &" if start else f"{label:6}") + rest[start : start + FIXED_WIDTH])
    return "\n".join(lines) + "\n"


def run(command: str, folder: Path, mode: str = "") -> subprocess.CompletedProcess[str]:
    variables = {**os.environ, "KHUMBU_DEFER": mode, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, shell=True, cwd=folder, env=variables, capture_output=True, text=True, timeout=600)
    if done.returncode:
        sys.exit(f"`{command}` failed in {folder}:\n{done.stderr[-3000:]}")
    return done


def check(seeds: range, compilers: list[str]) -> int:
    """Returns how many nests were deferred. The folder stays if a program differs."""
    folder = Path(tempfile.mkdtemp(prefix="khumbu-random-"))
    data, code, unseen = ("".join(texts) for texts in zip(*map(program, seeds), strict=True))
    name, code = ("code.F", fixed_form(code)) if seeds[0] // BATCH % 2 else ("code.F90", code)
    calls = "".join(f"call run{seed}()\n" for seed in seeds)
    (folder / "data.f90").write_text(data)
    (folder / name).write_text(code)
    (folder / "unseen.f90").write_text(f"{unseen}{MAIN}program main\n{calls}end\n")
    flag = "-DEXTRA" if seeds[0] // BATCH % 3 else ""
    run(f"khumbu translate --out new data.f90 {name}", folder)
    run(f"{compilers[0]} {flag} -c data.f90 {name} unseen.f90 && {compilers[0]} data.o code.o unseen.o -o old", folder)
    expected, deferred = run("./old", folder).stdout.splitlines(), 0
    if len(expected) != len(seeds) or not all(line.endswith("T") for line in expected):
        sys.exit(f"a program in {folder} did not compute finite numbers")
    for compiler in compilers:
        run(f"{compiler} {flag} new/data.f90 new/{name} unseen.o -o translated -lkhumbu", folder)
        done = run("./translated", folder, "all")
        wrong = [old.split()[0] for old, new in zip(expected, done.stdout.splitlines(), strict=True) if old != new]
        counted = re.search(r"deferred (\d+) nests", done.stderr)
        if wrong or not counted:
            sys.exit(
                f"under {compiler}, in {folder}: " + (f"programs {wrong} differ" if wrong else "nothing was deferred")
            )
        deferred += int(counted[1])
    subprocess.run(["rm", "-r", folder], check=True)
    return deferred


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=BATCH)
    parser.add_argument("compilers", nargs="+")
    arguments = parser.parse_args()
    seeds = range(arguments.seed, arguments.seed + arguments.count)
    deferred = sum(check(seeds[start : start + BATCH], arguments.compilers) for start in range(0, len(seeds), BATCH))
    print(f"{len(seeds)} programs match under {', '.join(arguments.compilers)}; {deferred} nests were deferred")


if __name__ == "__main__":
    main()

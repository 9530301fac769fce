"""Says what a program could rely on in one version of some Rust crates, and cannot in another.

usage: rust_api.py OLD NEW, which are folders of rustdoc's JSON, with a file for each crate

Each version becomes a set of promises: this path is a function with this signature, this enum has just these
variants, this type is Send. Every old promise must still hold. The comparison errs on the safe side: it also
reports a signature that has only become more general.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = Any
# What is promised, in words, and the form that must stay the same.
Promise = tuple[str, Json]

# Stable Rust cannot name these traits.
UNSTABLE_TRAITS = {"Freeze", "UnsafeUnpin", "StructuralPartialEq", "TrivialClone"}
REQUIRED = "what an implementation must define"


def portable(tree: Json) -> Json:
    """A type or a bound, without what changes when an item moves to another file."""
    if isinstance(tree, list):
        return [portable(each) for each in tree]
    if not isinstance(tree, dict):
        return tree
    kept = {key: portable(value) for key, value in tree.items() if key != "id"}
    if "path" in kept:
        kept["path"] = kept["path"].split("::")[-1]
    # The name of an `impl Trait` argument is its source text. Its bounds say the same.
    if kept.get("kind", {}).get("type", {}).get("is_synthetic"):
        del kept["name"]
    return kept


def names_in(tree: Json) -> Iterator[str]:
    """The names that a type mentions, in order."""
    if isinstance(tree, dict):
        for key, value in tree.items():
            yield from [value] if key in ("path", "primitive", "generic") else names_in(value)
    elif isinstance(tree, list):
        for each in tree:
            yield from names_in(each)


class Crate:
    def __init__(self, document: Json, version: dict[str, "Crate"]) -> None:
        self.document, self.version = document, version
        self.ids = {
            (tuple(entry["path"]), entry["kind"]): id
            for id, entry in document["paths"].items()
            if entry["crate_id"] == 0
        }

    def item(self, id: int | str | None) -> Json:
        """`None` if it is hidden, private, or another crate's."""
        return self.document["index"].get(str(id))

    def definition(self, id: int | None) -> tuple["Crate", Json] | None:
        """Where a re-exported item is defined, if that is in one of the crates being compared."""
        if (item := self.item(id)) and item["crate_id"] == 0:
            return self, item
        entry = self.document["paths"].get(str(id))
        crate = self.version.get(entry["path"][0]) if entry else None
        item = crate.item(crate.ids.get((tuple(entry["path"]), entry["kind"]))) if crate else None
        return (crate, item) if crate and item else None

    def promises(self, path: str, item: Json) -> Iterator[Promise]:
        ((kind, inner),) = item["inner"].items()
        is_exhaustive = "non_exhaustive" not in item["attrs"]
        if kind == "module":
            yield from self.of_module(path, inner)
            return
        yield f"{kind} {path}", self.form(kind, inner)
        if kind in ("struct", "variant"):
            yield from self.of_fields(path, inner["kind"], is_exhaustive)
        if kind == "enum":
            yield from self.of_members(path, inner["variants"])
            if is_exhaustive and not inner["has_stripped_variants"]:
                yield f"the full list of variants of {path}", sorted(self.item(id)["name"] for id in inner["variants"])
        if kind == "trait":
            yield from self.of_members(path, inner["items"])
            yield f"{REQUIRED} for {path}", {self.item(id)["name"] for id in inner["items"] if self.is_required(id)}
        if kind in ("struct", "enum", "union", "trait"):
            for id in inner["implementations" if kind == "trait" else "impls"]:
                yield from self.of_impl(path, self.item(id)["inner"]["impl"])

    @staticmethod
    def form(kind: str, inner: Json) -> Json:
        if kind == "function":
            arguments = [type for _name, type in inner["sig"]["inputs"]]
            return portable([arguments, inner["sig"]["output"], inner["generics"], inner["header"]["is_unsafe"]])
        if kind == "struct_field":
            return portable(inner)
        if isinstance(inner, dict):
            return portable(
                [inner.get(key) for key in ("type", "generics", "bounds", "is_unsafe", "is_dyn_compatible")]
            )
        return None

    def is_required(self, id: int) -> bool:
        ((kind, inner),) = self.item(id)["inner"].items()
        return not inner[{"function": "has_body", "assoc_const": "value", "assoc_type": "type"}[kind]]

    def of_members(self, path: str, ids: list[int | None]) -> Iterator[Promise]:
        for item in filter(None, map(self.item, ids)):
            yield from self.promises(f"{path}::{item['name']}", item)

    def of_module(self, path: str, module: Json) -> Iterator[Promise]:
        for item in map(self.item, module["items"]):
            use = item["inner"].get("use")
            if use is None:
                yield from self.promises(f"{path}::{item['name']}", item)
            elif found := self.definition(use["id"]):
                yield from found[0].promises(path if use["is_glob"] else f"{path}::{use['name']}", found[1])
            else:
                yield f"re-export {path}::{use['name']}", None

    def of_fields(self, path: str, shape: Json, is_exhaustive: bool) -> Iterator[Promise]:
        fields: list[int | None] = []
        some_are_private = False
        if isinstance(shape, dict):
            (inner,) = shape.values()
            fields = inner if isinstance(inner, list) else inner["fields"]
            some_are_private = None in fields if isinstance(inner, list) else inner["has_stripped_fields"]
        yield from self.of_members(path, fields)
        if is_exhaustive and not some_are_private:
            yield f"the full list of fields of {path}", sorted(self.item(id)["name"] for id in fields)

    def of_impl(self, path: str, block: Json) -> Iterator[Promise]:
        if block["trait"] is None:
            yield from self.of_members(path, block["items"])
            return
        trait = portable(block["trait"])
        if not (block["is_negative"] or block["blanket_impl"] or trait["path"] in UNSTABLE_TRAITS):
            words = [" ".join(names_in(tree)) for tree in (trait, portable(block["for"]))]
            yield f"impl {words[0]} for {words[1]} (at {path})", None


def promises_in(folder: Path) -> dict[str, Json]:
    version: dict[str, Crate] = {}
    for file in folder.glob("*.json"):
        version[file.stem] = Crate(json.loads(file.read_text()), version)
    roots = {name: crate.item(crate.document["root"]) for name, crate in version.items()}
    return {what: form for name, crate in version.items() for what, form in crate.promises(name, roots[name])}


def main() -> None:
    old, new = (promises_in(Path(folder)) for folder in sys.argv[1:])
    if not old:
        sys.exit(f"error: {sys.argv[1]} holds no crate's JSON")
    broken = []
    for what, form in sorted(old.items()):
        if what not in new:
            broken.append(f"gone: {what}")
        elif not (new[what] <= form if what.startswith(REQUIRED) else new[what] == form):
            broken.append(f"changed: {what}")
    print("\n".join(broken) or f"all {len(old)} promises of the Rust crates still hold")
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()

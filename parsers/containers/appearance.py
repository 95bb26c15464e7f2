"""What a file that holds no array of ours looks like, and the shortest way from it to one."""

import re
from pathlib import Path
from typing import NamedTuple

from probe_tui.parsers.containers.json_lists import syntax_error
from probe_tui.parsers.containers.run_logs import is_run_log, is_timing
from probe_tui.parsers.containers.text_dialect import first_misfit
from probe_tui.parsers.files import open_binary
from probe_tui.parsers.text import read_head

HEAD_BYTES = 1 << 12

_UNPACK = "unpack it, and give what was inside"
_TO_NPZ = "save its arrays with np.savez"
_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0e-\x19\x1c-\x1f]")
_BOMS = (b"\xff\xfe", b"\xfe\xff")
_DECIMAL = re.compile(r"[0-9][.,][0-9]")


class Look(NamedTuple):
    kind: str
    way_out: str


_ONNX = Look(
    "an ONNX model",
    "compare its outputs, as saved by np.save or polygraphy run --save-outputs; "
    "for its weights, np.savez its initializers",
)
_PICTURE = Look("an image", "save its pixels with np.save(name, np.asarray(PIL.Image.open(path)))")
_MATLAB = Look("a MATLAB file older than 7.3", f"save it with -v7.3, or scipy.io.loadmat it and {_TO_NPZ}")
_BARE = Look(
    "bare bytes", "if they are the elements of an array, rename it to end in .bin, and give --raw-dtype"
)
# Each is long enough not to be the first element of an array by chance.
_MARKS = (
    (rb"version https://git-lfs", Look("a Git LFS pointer, not the data", "run git lfs pull")),
    (
        rb"PK\x03\x04.*(?:\[Content_Types\]|xl/|opendocument)|\xd0\xcf\x11\xe0",
        Look("a spreadsheet or another office document", "save the sheet as CSV"),
    ),
    (rb"PK\x03\x04.*model\.weights\.h5", Look("a Keras model", "unzip it, and give model.weights.h5")),
    (rb"PK\x03\x04|PK\x05\x06", Look("a zip archive", _UNPACK)),
    (rb".{257}ustar", Look("a tar archive", _UNPACK)),
    (rb"\x1f\x8b\x08[\x00-\x1f]", Look("a gzip file", _UNPACK)),
    (rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18", Look("a compressed file", _UNPACK)),
    (rb"7z\xbc\xaf|Rar!\x1a", Look("an archive", _UNPACK)),
    (rb"PAR1", Look("a Parquet table", "np.save(name, pandas.read_parquet(path).to_numpy())")),
    (rb"ARROW1|FEA1", Look("an Arrow table", "np.save(name, pandas.read_feather(path).to_numpy())")),
    (rb"MATLAB 5", _MATLAB),
    (rb"CDF[\x01\x02\x05]", Look("a classic NetCDF file", "convert it with nccopy -k nc4")),
    (rb"\x89PNG|\xff\xd8\xff[\xdb\xe0-\xee]|GIF8[79]a|II\*\0\x08\0|MM\0\*\0|RIFF....WEBP", _PICTURE),
    (rb"RIFF....WAVE|fLaC|OggS", Look("a sound file", "np.save(name, soundfile.read(path)[0])")),
    (rb"....TFL3", Look("a TensorFlow Lite model", "run it, and save its tensors with np.save")),
    (rb"SQLite format 3", Look("an SQLite database", "export the numbers as CSV")),
    (rb"%PDF-", Look("a PDF document", "give the arrays that it was made from")),
    (rb"\x7fELF", Look("a program", "give the files that it writes")),
)
_BY_ENDING = {
    ".onnx": _ONNX,
    ".pb": Look("a protocol buffer", "for an ONNX tensor, np.save(name, onnx.numpy_helper.to_array(tensor))"),
    ".msgpack": Look("a Flax checkpoint", f"load it with flax.serialization, and {_TO_NPZ}"),
    **dict.fromkeys((".engine", ".plan"), Look("a TensorRT engine", "use polygraphy run --save-outputs")),
    ".bmp": _PICTURE,
}
_ONNX_START = re.compile(rb"\x08[\x03-\x0f]\x12[\x02-\x20][ -~]{2}")  # its version, then its producer


def marked_look(head: bytes) -> Look | None:
    """By the mark with which the file starts."""
    return next((look for mark, look in _MARKS if re.match(mark, head, re.DOTALL)), None)


def is_text(head: bytes) -> bool:
    """A few floats can be printable too, but text has white space."""
    return (
        not _CONTROL.search(head) and head.removeprefix(b"\xef\xbb\xbf").isascii() and len(head.split()) > 1
    )


def look_of(path: Path) -> Look:
    with open_binary(path) as stream:
        head = stream.read(HEAD_BYTES)
    if look := marked_look(head) or _BY_ENDING.get(path.suffix.lower()):
        return look
    if _ONNX_START.match(head):
        return _ONNX
    if _CONTROL.search(head) and not head.startswith(_BOMS):
        return _BARE
    return _look_of_text(read_head(path, HEAD_BYTES))


def _look_of_text(text: str) -> Look:
    first, *others = text.strip().splitlines() or [""]
    if re.match(r"<[!?a-zA-Z]", first):
        return Look("a web page or XML", "if it was downloaded, the link did not lead to the file itself")
    if re.match(r'\{\s*"|\[\s*[\[{"]', text):
        if error := syntax_error(text):
            return Look("damaged JSON", error)
        return Look("JSON that is not mostly lists of numbers", "write each array as x.tolist(), in a dict")
    if misfit := first_misfit(text):
        return Look("a table", f"{misfit}; keep only plain numbers")
    separator = max(",;\t", key=first.count)
    if separator in first and others and first.count(separator) == others[0].count(separator):
        names = first.split(separator)
        if is_run_log(names) or any(map(is_timing, names)):
            way_out = "a curve needs a step and a loss; to compare it as an array, remove its heading"
            return Look("a table of steps or timings", way_out)
        return Look("a table with words in it", "keep only the columns of plain numbers")
    if _DECIMAL.search(text):
        way_out = "write each tensor to a file of its own, with np.save or probe_tui.dump(name, x)"
        return Look("a text log", way_out)
    return Look("text without a table of numbers", "save the tensors with np.save or probe_tui.dump(name, x)")

"""Makes a folder ready for a recording, and removes nothing but an earlier one."""

from contextlib import suppress
from pathlib import Path

from probe_tui.parsers.errors import ProbeError, describe
from probe_tui.parsers.layouts.recording.files import is_recording, partial_path, rank_of, step_of


def claim_folder(
    folder: Path, rank: int, rank_count: int, overwrite: bool, start_step: int, option: str
) -> None:
    """Ranks do not wait for each other, so none may judge a file that another could just have written.

    The steps before `start_step` stay: they are those from before a resume. `option` is how the user
    asks to overwrite.
    """

    def is_ours(name: str) -> bool:
        owner = rank_of(name)
        return owner is not None and (owner == rank or owner >= rank_count)

    try:
        folder.mkdir(parents=True, exist_ok=True)
        numbers = {path: step_of(path.name) for path in sorted(folder.iterdir())}
        steps = [path for path, number in numbers.items() if number is not None and number >= start_step]
        files = [path for step in steps for path in step.glob("rank*.h5") if is_ours(path.name)]
        if files and not overwrite:
            raise ProbeError(f"{folder} holds a recording; choose another folder, or pass {option}")
        for path in files:
            if not is_recording(path) and path.exists():  # another rank may have removed it
                raise ProbeError(f"{path} is in the way, and is no recording; move it or remove it")
        for path in (*files, *(partial_path(step / f"rank{rank}.h5") for step in steps if step.is_dir())):
            path.unlink(missing_ok=True)
    except OSError as error:
        raise ProbeError(f"{folder}: {describe(error)}") from None
    if rank_count == 1:  # otherwise another rank may be about to write there
        for step in {path.parent for path in files}:
            with suppress(OSError):
                step.rmdir()

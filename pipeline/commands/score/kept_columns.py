"""Works out which columns `--keep-all` and `--keep a,b` stand for."""

import logging
from collections import Counter

from pipeline.commands.score.inventory import Inventory
from pipeline.inputs.base import DescribedInput
from pipeline.inputs.columns import has_id_column
from pipeline.output.folder import OutputFolder
from pipeline.settings.scoring import ScoreSettings
from tars_model.errors import listing

log = logging.getLogger("tars")


def with_kept_columns(settings: ScoreSettings) -> ScoreSettings:
    """Return settings whose `keep` names each column alone. An output's first run settles what `--keep-all` keeps."""
    if not settings.keep_all and not any("," in name for name in settings.keep):
        return settings
    stored = OutputFolder(settings.output).stored_manifest(settings.overwrite)
    earlier = stored.settings["keep"] if stored else []
    keep = _split_lists(settings.keep, earlier)
    is_settled = stored and set(keep) <= set(earlier) and settings.keep_all == ("keep_all" in stored.settings)
    if is_settled:
        return settings.model_copy(update={"keep": earlier if settings.keep_all else keep})
    files = Inventory(settings.model_copy(update={"keep": []})).sound_files
    keep = _split_lists(settings.keep, [name for file in files for name in file.schema.names])
    everything = _shared_columns(files, settings.id_column) if settings.keep_all else []
    return settings.model_copy(update={"keep": [*everything, *keep]})


def _split_lists(given: list[str], columns: list[str]) -> list[str]:
    lists = [[name] if name in columns else filter(None, map(str.strip, name.split(","))) for name in given]
    return [name for names in lists for name in names]


def _shared_columns(files: list[DescribedInput], id_column: str | None) -> list[str]:
    """Return the columns that every file has once, but for `id`, which the output has anyway."""
    by_file = [Counter([*file.table.stored_schema.names, *file.constants]) for file in files]
    names = list(dict.fromkeys(name for own in by_file for name in own if name))
    if partial := [name for name in names if not all(own[name] == 1 for own in by_file)]:
        log.warning("--keep-all leaves out %s, which some files lack or have twice.", listing(partial))
    has_id = id_column == "id" or (id_column is None and any(map(has_id_column, files)))
    return [name for name in names if name not in partial and not (has_id and name == "id")]

"""End a scoring run: check that the parts cover every row once, and write the manifest that says so."""

from collections.abc import Container

from pipeline.inputs.base import DamagedFile
from pipeline.output.folder import OutputFolder, fingerprint_parts
from pipeline.output.manifest import Summary
from pipeline.output.parts import Footer, Tally, encode_part, part_name
from pipeline.output.staging import Staging
from pipeline.output.units import EMPTY_UNIT
from pipeline.runners.scoring.work import PlannedRun, WorkDone
from tars_model import TarsError


def finish_output(run: PlannedRun, work: WorkDone, folder: OutputFolder, staging: Staging) -> Tally:
    """Check the parts, write the final manifest, and return the tally of the whole output."""
    plan = run.plan
    current = plan.manifest.fingerprint
    damaged = {number: str(problem) for number, problem in work.unreadable.items() if isinstance(problem, DamagedFile)}
    if work.unreadable:
        tally = _leave_out(damaged, work.unreadable, current, folder, staging)
    else:
        tally = Tally.of([run.kept_tally, work.tally])
    parts = folder.parts()
    if not parts:
        empty, _ = encode_part(plan.manifest.output_schema, [], Footer(recipe=current, content="", input=""))
        staging.commit(part_name(EMPTY_UNIT), empty)
    readable = {number: rows for number, rows in plan.wanted.items() if number not in work.unreadable}
    folder.check_complete(parts, readable)
    if tally.documents != sum(unit.rows for unit in parts):
        raise TarsError(f"Some parts in {folder.path} were not reported. Run the same command to carry on.")

    inputs = [
        record.model_copy(update={"problem": damaged[record.number]}) if record.number in damaged else record
        for record in plan.manifest.inputs
    ]
    manifest = plan.manifest.model_copy(update={"running": False, "runtimes": work.runtimes, "inputs": inputs})
    manifest.summary = Summary(parts_fingerprint="" if plan.stranded else fingerprint_parts(parts), tally=tally)
    if not plan.stranded:
        manifest.earlier = []
    folder.write_manifest(staging, manifest)
    if manifest.snapshots and not work.unreadable and not plan.bad_files:
        folder.drop_replaced()
    if work.unreadable and not any(plan.records[number].rows for number in readable):
        raise next(iter(work.unreadable.values()))  # a fault that every file has is more likely one of the command
    return tally


def _leave_out(
    damaged: Container[int], unreadable: Container[int], current: str, folder: OutputFolder, staging: Staging
) -> Tally:
    """Delete all parts of damaged files and the outdated parts of unreadable ones, and return the tally of the rest.

    A damaged file gives no rows at all, so that the output does not depend on where its units end.
    """
    footers = folder.footers(folder.parts())
    outdated = {unit for unit, footer in footers.items() if unit.file in unreadable and footer.recipe != current}
    gone = outdated | {unit for unit in footers if unit.file in damaged}
    folder.discard(staging, gone)
    return Tally.of(footer.tally for unit, footer in footers.items() if unit not in gone)

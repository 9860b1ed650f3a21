"""`harness predict`."""

from pathlib import Path

import click

from harness.cli.output import emit, json_option, say, tell
from harness.cli.train import SIMULATED, model_argument, refuse_overwriting


@click.command()
@model_argument
@click.argument("data", type=click.Path(path_type=Path))
@click.option(
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FILE.csv",
    help="The table to write: CSV, or Parquet if its name ends in .parquet.",
)
@json_option
def predict_command(model_path: Path, data: Path, out: Path) -> None:
    """Write the rows of DATA, in order, with the model's estimate beside each."""
    from harness.core.files import replacing
    from harness.dataset.reading import write_csv
    from harness.models.model import load_model

    refuse_overwriting(out, [model_path, data])
    model = load_model(model_path)
    rows = model.read(data)
    for note in rows.notes:
        tell(note)
    estimates = model.estimates(rows)
    if model.card.origin == "simulated":
        estimates["predicted_origin"] = "simulated"
        tell(SIMULATED)
    result = rows.frame.drop(columns=estimates.columns, errors="ignore").join(estimates)
    if out.suffix.lower() == ".parquet":
        with replacing(out) as scratch:
            result.to_parquet(scratch, index=False)
    else:
        write_csv(result, out)
    column, outside = estimates.columns[0], int(estimates["out_of_range"].sum())
    missing = int(estimates[column].isna().sum())
    say(f"Wrote {len(result)} rows with {column} to {out}")
    if outside:
        say(f"{outside} rows lie outside the model's training range; see the column out_of_range.")
    if missing:
        say(f"{missing} rows have no estimate, since the model does not apply to them.")
    counts = {"rows": len(result), "rows_out_of_range": outside, "rows_without_estimate": missing}
    emit({"path": out, "column": column, "origin": model.card.origin, **counts})

"""A deposit's metadata for other tools: Data Package, Croissant, CFF and Zenodo."""

import csv
import html
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from harness.core.channel import Origin
from harness.core.formatting import plural
from harness.core.journal import Stream
from harness.core.recording import Recording
from harness.dataset.manifest import CSV, SOURCES, Manifest
from harness.dataset.metadata import DIRECTORY, TABLE, TABLES, Column
from harness.publishing import structure
from harness.publishing.about import About, Author
from harness.publishing.meanings import meaning_of
from harness.publishing.merge import Merged, table_file
from harness.publishing.structure import write_json
from harness.tables.arrow_files import arrow_source

Json = dict[str, object]

ROWS = {
    "samples": "One row for each reading of a node's power meter",
    "runs": "One row for each run of a workload, on each of its nodes",
    "phases": "One row for each phase, such as idle or load, on each node",
}
TABLE_ROWS = {
    "samples": "The rows of the table, as they were given",
    "runs": "Empty",
    "phases": "Empty",
}
_HARNESS = "harness, a tool for measuring the power of computers"
ORIGINS = {
    "measured": f"The readings were measured with {_HARNESS}.",
    "imported": f"{{share}} readings were recorded by other tools, and imported into {_HARNESS}.",
    "simulated": "SIMULATED: {share} power readings come from emulated meters, and say nothing "
    "about real hardware.",
}
# For each Arrow type, its name in Table Schema and in Croissant.
TYPES = {
    pa.float64(): ("number", "sc:Float"),
    pa.int64(): ("integer", "sc:Integer"),
    pa.bool_(): ("boolean", "sc:Boolean"),
    pa.string(): ("string", "sc:Text"),
}
MEDIA = {
    ".parquet": "application/x-parquet",
    ".csv": "text/csv",
    ".json": "application/json",
    ".jsonl": "application/jsonlines",
}
_CROISSANT_TERMS = (
    *("citeAs", "column", "equivalentProperty", "extract", "field", "fileObject", "fileProperty"),
    *("fileSet", "format", "includes", "isLiveDataset", "jsonPath", "key", "md5", "parentField"),
    *("path", "recordSet", "references", "regex", "repeated", "replace", "samplingRate"),
    *("separator", "source", "subField", "transform"),
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    **{term: f"cr:{term}" for term in _CROISSANT_TERMS},
}


@dataclass(frozen=True)
class Contents:
    """A deposit whose data is in place."""

    folder: Path
    about: About
    manifest: Manifest
    merged: Merged
    recordings: dict[str, Recording]
    sums: dict[str, str]

    @property
    def name(self) -> str:
        """The title, as a name for a package or a folder."""
        return re.sub("[^a-z0-9]+", "-", self.manifest.title.lower())[:60].strip("-") or "dataset"

    @property
    def is_table(self) -> bool:
        """Whether its sources are plain tables, and not recordings."""
        return self.merged.dataset.metadata.kind == TABLE

    @property
    def rows(self) -> Mapping[str, str]:
        """What the rows of each table are."""
        return TABLE_ROWS if self.is_table else ROWS

    @property
    def summary(self) -> str:
        """The description, with the readings' number and origin, and where they first appeared."""
        metadata, about = self.merged.dataset.metadata, self.about
        count = metadata.rows["samples"]
        nodes = plural(len({channel.node for channel in metadata.channels}), "node")
        holds = f"It holds {count:,} power samples of {nodes}, and the raw readings behind them."
        is_mixed = len({part.origin for part in self.merged.parts.values()}) > 1
        origin = ORIGINS[metadata.origin].format(share="Some of the" if is_mixed else "The")
        if self.is_table:
            holds = f"It holds a table of {count:,} rows."
            if metadata.origin != "simulated":
                origin = "Its numbers are as its authors gave them. harness only packed them."
        source = about.source.strip() and f"Upstream source: {about.source.strip()}"
        parts = [about.description.strip(), f"{holds} {origin}", source]
        if metadata.origin == "simulated":
            parts = [origin, about.description.strip(), holds, source]
        return "\n\n".join(filter(None, parts))

    def fields(self, table: str) -> list[dict[str, str]]:
        """Describe a table's columns, in the user's words where there are any."""
        metadata, own = self.merged.dataset.metadata, self.about.columns
        fields = table_fields(
            table_file(self.folder, table), metadata.columns[table], metadata.origin
        )
        return [f | {"description": own.get(f["name"]) or f["description"]} for f in fields]

    @property
    def keywords(self) -> list[str]:
        simulated = ["simulated"] if self.manifest.origin == "simulated" else []
        return list(dict.fromkeys(self.about.keywords + simulated))

    @property
    def citation(self) -> str:
        about = self.about
        year = f" ({about.date.year})" if about.date else ""
        version = f", version {about.version}" if about.version else ""
        authors = "; ".join(author.name for author in about.people)
        return f"{authors}{year}: {self.manifest.title}{version}. Data set."


def write_descriptors(contents: Contents) -> None:
    """Write the four files that describe a deposit to other tools."""
    write_json(contents.folder / structure.DATAPACKAGE, _datapackage(contents))
    write_json(contents.folder / structure.CROISSANT, _croissant(contents))
    write_json(contents.folder / structure.ZENODO, _zenodo(contents))
    (contents.folder / structure.CITATION).write_bytes("".join(_yaml(_citation(contents))).encode())


def _given(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value}


def _orcid_url(author: Author) -> str:
    return author.orcid and f"https://orcid.org/{author.orcid}"


def table_fields(file: Path, columns: Mapping[str, Column], origin: Origin) -> list[dict[str, str]]:
    """Describe a Parquet file's columns. One that no channel gave has the dataset's origin."""
    fields = []
    for field in pq.read_schema(arrow_source(file)):
        column = columns[field.name]
        meaning = meaning_of(field.name, column, column.source)
        fields.append(
            {
                "name": field.name,
                "type": TYPES[field.type][0],
                "description": meaning,
                "unit": column.unit,
                "origin": column.origin or origin,
                "role": column.role,
            }
        )
        if column.site:
            fields[-1]["site"] = column.site
    return fields


def _stream_fields(stream: Stream, origin: Origin) -> Iterator[dict[str, str]]:
    stamp = "When the reading was stamped, in Unix time, before any alignment"
    yield {"name": "t_ns", "type": "integer", "description": stamp, "unit": "ns", "origin": origin}
    for channel in stream.channels:
        meaning = meaning_of(channel.name, channel, stream.source)
        facts = {"unit": channel.unit, "origin": channel.origin, "kind": channel.kind}
        yield {"name": channel.key, "type": "number", "description": meaning, **facts}


def _datapackage(contents: Contents) -> Json:
    about, folder, metadata = contents.about, contents.folder, contents.merged.dataset.metadata
    tables: dict[str, tuple[str, str, list[dict[str, str]]]] = {}
    for table in TABLES:
        fields = contents.fields(table)
        tables[f"{DIRECTORY}/{table}.parquet"] = (table, contents.rows[table], fields)
        if (path := f"{CSV}/{table}.csv") in contents.sums:
            with (folder / path).open(newline="", encoding="utf-8") as file:
                headers = next(csv.reader(file))  # one that looks like a formula is respelt
            spelt = [field | {"name": name} for field, name in zip(fields, headers, strict=True)]
            tables[path] = (f"{table}-csv", contents.rows[table], spelt)
    for source, recording in contents.recordings.items():
        for stream in recording.of(Stream):
            tables[f"{SOURCES}/{source}/{stream.file}"] = (
                f"{source}-{Path(stream.file).stem}".lower(),
                f"A raw stream ({stream.source})",
                list(_stream_fields(stream, recording.origin())),
            )
    resources = []
    for path in dict.fromkeys([*tables, *contents.sums]):
        suffix = Path(path).suffix
        resource: Json = {"name": path.lower().replace("/", "-"), "path": path, "type": "file"}
        if path in tables:
            name, description, fields = tables[path]
            schema: Json = {"fields": fields}
            if suffix == ".parquet":  # Frictionless reads it through pandas, which spells gaps so
                schema["missingValues"] = ["", "<NA>", "nan"]
            resource |= {"name": name, "description": description, "schema": schema}
            # Frictionless cannot open a Parquet table that has no rows.
            if suffix == ".csv" or metadata.rows[name]:
                resource["type"] = "table"
        if suffix == ".csv":
            resource |= {"encoding": "utf-8", "dialect": {"csv": {"delimiter": ","}}}
        if suffix != ".parquet":  # it counts no bytes of those
            resource["bytes"] = (folder / path).stat().st_size
        resource |= {"format": suffix[1:], "mediatype": MEDIA[suffix]}
        resources.append(resource | {"hash": f"sha256:{contents.sums[path]}"})
    people = [
        _given(title=a.name, organization=a.affiliation, path=_orcid_url(a), role="author")
        for a in about.people
    ]
    return _given(
        name=contents.name,
        title=contents.manifest.title,
        description=contents.summary,
        version=about.version,
        origin=metadata.origin,
        keywords=contents.keywords,
        licenses=[{"name": about.license, "path": about.license_url}],
        contributors=people,
        sources=[{"title": about.source}] if about.source else [],
        resources=resources,
    )


def _croissant(contents: Contents) -> Json:
    about, metadata = contents.about, contents.merged.dataset.metadata
    kinds = dict(TYPES.values())
    files, record_sets = [], []
    for table in filter(metadata.rows.get, TABLES):
        path = f"{DIRECTORY}/{table}.parquet"
        file = {"@type": "cr:FileObject", "@id": f"{table}.parquet", "name": f"{table}.parquet"}
        file |= {"contentUrl": path, "encodingFormat": MEDIA[".parquet"]}
        files.append(file | {"sha256": contents.sums[path]})
        fields = []
        for number, field in enumerate(contents.fields(table), 1):
            name = field["name"]
            key = name if re.fullmatch(r"\w{1,200}", name, re.ASCII) else f"column-{number}"
            facts = ", ".join(filter(None, (field["unit"], field["origin"])))
            fields.append(
                {
                    "@type": "cr:Field",
                    "@id": f"{table}/{key}",
                    "name": key,
                    "description": f"{field['description']} [{facts}]",
                    "dataType": kinds[field["type"]],
                    "source": {"fileObject": {"@id": file["@id"]}, "extract": {"column": name}},
                }
            )
        described_set = _given(name=table, description=contents.rows[table], field=fields)
        record_sets.append({"@type": "cr:RecordSet", "@id": table, **described_set})
    creators = [
        {"@type": "sc:Person", **_given(name=a.name, url=_orcid_url(a))} for a in about.people
    ]
    return {"@context": _CONTEXT, "@type": "sc:Dataset"} | _given(
        conformsTo="http://mlcommons.org/croissant/1.0",
        name=contents.name,
        alternateName=contents.manifest.title,
        description=contents.summary,
        license=about.license_url,
        creator=creators,
        citeAs=contents.citation,
        version=about.version,
        datePublished=about.date,
        keywords=contents.keywords,
        distribution=files,
        recordSet=record_sets,
    )


def _citation(contents: Contents) -> Json:
    def cited(author: Author) -> Json:
        family, given = author.parts
        if not given:  # nobody can tell which part is the family name
            return _given(name=author.name, orcid=_orcid_url(author))
        rest = _given(affiliation=author.affiliation, orcid=_orcid_url(author))
        return {"family-names": family, "given-names": given, **rest}

    about = contents.about
    return {"cff-version": "1.2.0"} | _given(
        message="If you use this dataset, please cite it as below.",
        type="dataset",
        title=contents.manifest.title,
        abstract=contents.summary,
        authors=[cited(author) for author in about.people],
        license=about.license,
        version=about.version,
        keywords=contents.keywords,
        **{"date-released": about.date},
    )


def _yaml(document: Json) -> Iterator[str]:
    """A JSON value is a YAML value."""
    for key, value in document.items():
        if isinstance(value, list):
            yield f"{key}:\n"
            for item in value:
                yield f"  - {msgspec.json.format(msgspec.json.encode(item), indent=0).decode()}\n"
        else:
            yield f"{key}: {msgspec.json.encode(value).decode()}\n"


def _zenodo(contents: Contents) -> Json:
    about = contents.about
    paragraphs = (f"<p>{html.escape(text)}</p>" for text in contents.summary.split("\n\n"))
    return _given(
        upload_type="dataset",
        title=contents.manifest.title,
        description="".join(paragraphs),
        creators=about.people,
        access_right="open",
        license=about.license.lower(),
        version=about.version,
        publication_date=about.date,
        keywords=contents.keywords,
    )

"""A run's settings grouped by where their values came from, for the overview."""

from msgspec import Struct

from shapetrace.analysis.phrases import Code
from shapetrace.records.schema import Run
from shapetrace.report.views.labels import shortened, value_text
from shapetrace.report.wording import Text, Wording


class SettingGroup(Struct):
    """Settings of one origin. `source` is None where the run does not record any."""

    source: Text | None
    settings: list[tuple[str, str, str]]  # name, value, and the line that states it if there is one


def setting_groups(run: Run, say: Wording) -> list[SettingGroup]:
    groups: dict[tuple[str, str], SettingGroup] = {}
    for name, value in run.settings.items():
        origin = run.origins.get(name)
        place, _, line = origin.place.partition(":") if origin else ("", "", "")
        key = origin.kind if origin else "", place
        if key not in groups:
            groups[key] = SettingGroup(
                say.text(f"setting_origin.{origin.kind}", place=Code(place)) if origin else None, []
            )
        stated_at = say("setting_origin.line", line=line) if line else ""
        groups[key].settings.append((name, shortened(value_text(run, value), 80), stated_at))
    return list(groups.values())

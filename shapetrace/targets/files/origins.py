"""Says how the user's model, its settings and its inputs were chosen, in its report and on the terminal."""

from collections.abc import Mapping

from shapetrace.records.schema import Notice, Origin
from shapetrace.targets.files import forecasting
from shapetrace.targets.files.builder import Builder
from shapetrace.targets.files.defaults import Defaults
from shapetrace.targets.files.series_inputs import usual_inputs
from shapetrace.targets.files.toy_sizes import TrialSettings
from shapetrace.targets.messages import one_line, some_of
from shapetrace.targets.prepared import Prepared
from shapetrace.targets.project.expressions import plain
from shapetrace.targets.settings import Settings
from shapetrace.targets.specs import Spec


def note_origins(prepared: Prepared, builder: Builder, choice: TrialSettings) -> None:
    settings, defaults = prepared.settings, builder.defaults
    prepared.origins = _origins(settings, defaults, choice) | dict.fromkeys(
        builder.missing.stand_ins, Origin("stand_in")
    )
    read = [key for key in dict.fromkeys([*settings.read, *builder.read_in_trial]) if key in settings.values]

    def of_kind(*kinds: str) -> list[str]:
        return [key for key in read if prepared.origins[key].kind in kinds]

    for key, leader in choice.ties.items():
        prepared.warnings.append(f"{key} is set equal to {leader}, because the model does not run otherwise.")
    if prepared.request.toy:
        _note_toy_sizes(prepared, builder, read, choice)
    if names := of_kind("project", "computed"):
        files = dict.fromkeys(prepared.origins[key].place.partition(":")[0] for key in names)
        prepared.notices.append(
            Notice("project_settings", {"files": ", ".join(files), "names": ", ".join(names)})
        )
    adopted = defaults.project.adopted
    if names := [key for key in of_kind("project") if key in builder.missing.mentioned]:
        found = ", ".join(f"{key} ({prepared.origins[key].place})" for key in names)
        prepared.notices.append(Notice("stray_settings", {"names": ", ".join(names)}))
        prepared.warnings.append(
            f"These settings could not be followed from the model's script, so each has the first value "
            f"that the project gives it anywhere: {found}. Give others with --set."
        )
    if names := [key for key in of_kind("project") if defaults.leaf(key) in adopted and key not in names]:
        prepared.warnings.append(
            f"The project's defaults are not enough, so these are as in the first of its experiments, "
            f"{prepared.origins[names[0]].place}: {some_of(names)}. Choose another with --config."
        )
    if rivals := [key for key in of_kind("project", "computed", "usual") if key in defaults.rivals]:
        places = dict.fromkeys(
            defaults.project.place_of(it) for key in rivals for it in defaults.rivals[key][1:]
        )
        prepared.notices.append(
            Notice("rival_settings", {"names": ", ".join(rivals), "places": some_of(places)})
        )
        prepared.warnings.append(
            f"The project has rival values. {describe_rivals(defaults, rivals)} "
            f"In force: {_listed(settings, rivals)}. Choose with --set, or a script with --config FILE.py."
        )
    if made_up := of_kind("stand_in"):
        prepared.warnings.append(
            "No usable value was found in the project for these settings, so --toy made them up: "
            f"{_listed(settings, made_up)}. Give the real ones with --set."
        )
    if unknown := [key for key in of_kind("signature") if key in defaults.left_to_run]:
        prepared.notices.append(Notice("unread_settings", {"names": ", ".join(unknown)}))
        prepared.warnings.append(
            "What the project passes for these settings could not be read, so they keep the constructor's "
            f"defaults: {_listed(settings, unknown)}. Give the real ones with --set."
        )
    if assumed := [key for key in of_kind("usual") if key.lower() not in forecasting.OF_THE_RUN]:
        prepared.notices.append(Notice("usual_settings", {"names": ", ".join(assumed)}))
        prepared.warnings.append(
            "The model's project gives no usable value for these settings, so they are assumed: "
            f"{_listed(settings, assumed)}. Give its own with --set."
        )


def note_inputs(prepared: Prepared, builder: Builder, inputs: Mapping[str, Spec]) -> None:
    """Those that a trial has chosen, unless they are simply what a forecasting library passes."""
    usual = usual_inputs(prepared.model, prepared.settings.values)
    chosen = {name: it for name, it in inputs.items() if name not in prepared.request.inputs}
    are_usual = all(
        it.role == usual[name].role
        if name in usual
        else it.role not in (None, "future") and it.layout == "btc"
        for name, it in chosen.items()
    )
    listed = " ".join(f"{name}={it.text}" for name, it in chosen.items() if not are_usual)
    if builder.found_no_sizes:
        guesses = " ".join([*builder.missing.stand_ins, listed]).strip()
        if guesses and not builder.other_version:
            prepared.notices.append(Notice("failed_on_guesses", {"guesses": guesses}))
            prepared.warnings.append(f"The failure may come from these guesses, not the model: {guesses}.")
    elif listed:
        prepared.notices.append(Notice("inputs_by_trial", {"inputs": listed}))
        prepared.warnings.append(
            f"These inputs are the first that the model accepted: {listed}. Change with --input or --set."
        )


def note_rival_models(prepared: Prepared, rivals: list[str]) -> None:
    if rivals:
        name, others = prepared.request.target.rpartition(":")[2], some_of(rivals)
        prepared.notices.append(Notice("rival_models", {"name": name, "names": others}))
        prepared.warnings.append(
            f"The file has several models, and {name} was taken. The others: {others}. "
            f"Choose one as in FILE.py:{rivals[0]}."
        )


def describe_rivals(defaults: Defaults, keys: list[str]) -> str:
    """For the terminal only: a value may be private."""
    return " ".join(
        f"{key} is "
        + " or ".join(f"{one_line(plain(it.value), 40)} ({defaults.project.place_of(it)})" for it in rivals)
        + "."
        for key in keys
        if (rivals := defaults.rivals.get(key))
    )


def _listed(settings: Settings, keys: list[str]) -> str:
    return ", ".join(f"{key}={one_line(settings.values[key], 80)}" for key in keys)


def _origins(settings: Settings, defaults: Defaults, choice: TrialSettings) -> dict[str, Origin]:
    request, stated, own = defaults.request, defaults.stated if defaults.is_in_use else {}, defaults.own
    sizes = defaults.sizes(choice) if request.toy else {}
    followers = defaults.followers() if defaults.is_in_use else {}
    others = followers | {"horizon": "pred_len"}
    leaders = forecasting.SYNONYMS | others | {it: key for key, it in others.items() if key in settings.given}
    from_data = request.data.settings.keys() - request.settings.keys() if request.data else set()

    def origin(key: str) -> Origin:
        value = settings.values[key]
        if key in settings.given:
            it = request.config.stated.get(key)
            if it and key not in request.settings:
                return Origin("config", it.file.name + f":{it.line}" * bool(it.line))
            return Origin("data" if key in from_data else "given")
        if key in choice.ties:
            return Origin("follows", choice.ties[key])
        if leaders.get(key) in settings.given and settings.given[leaders[key]] == value:
            return Origin("data") if leaders[key] in from_data else Origin("follows", leaders[key])
        if key in stated and stated[key].alias in settings.given:
            return Origin("follows", stated[key].alias)
        if key in stated and key not in followers and defaults.is_computed(key):
            return Origin("computed", defaults.project.place_of(stated[key]))
        if key in own and own[key] == value:
            if key in defaults.signature and not (key in stated and defaults.is_passed(key)):
                return Origin("signature")
            if stated[key].line or not stated[key].alias:
                return Origin("project", defaults.project.place_of(stated[key]))
        names = (key, defaults.leaf(key))
        is_shrunk = any(it in sizes and sizes[it] == value for it in (*names, *map(leaders.get, names)))
        return Origin("toy" if is_shrunk else "usual")

    return {key: origin(key) for key in settings.values}


def _note_toy_sizes(prepared: Prepared, builder: Builder, read: list[str], choice: TrialSettings) -> None:
    settings = prepared.settings

    def is_shrunk(key: str) -> bool:
        kind = prepared.origins[key].kind
        return kind == "toy" or (kind == "computed" and builder.defaults.own[key] != settings.values[key])

    involved = [key for key in (*choice.sizes, *read) if key in settings.read or key in settings.used]
    shrunk = [key for key in dict.fromkeys(involved) if key not in ("dec_in", "c_out") and is_shrunk(key)]
    if shrunk:
        prepared.notices.append(Notice("toy_sizes", {"sizes": _listed(settings, shrunk)}))
    if builder.other_version:
        prepared.warnings.append(builder.other_version)
    elif builder.fails_at_any_size and builder.found_no_sizes:
        prepared.warnings.append(
            "The model fails in a way that no size cures. It may be written for other versions of its "
            "libraries, or need other settings or inputs (--set, --input)."
        )
    elif builder.found_no_sizes:
        prepared.warnings.append(
            "--toy found no sizes at which the model runs, and shows one failure. If the sizes or the inputs "
            "cause it, choose others with --set or --input."
        )
    elif not (shrunk or builder.missing.stand_ins) and settings.given.keys().isdisjoint(involved):
        prepared.warnings.append("--toy found no size that it can shrink. Choose small sizes with --set.")

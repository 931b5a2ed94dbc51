import tallyveil
from tallyveil.cli.common import JsonOption, StudyArgument, print_json
from tallyveil.report.wording import guarantee_in_words


def check(study: StudyArgument, as_json: JsonOption = False) -> None:
    """Validate a study and its files, without spending anything."""
    result = tallyveil.check(study)
    if as_json:
        print_json(result)
        return
    print(f"{result['title'] or 'The study'} is valid.")
    print("Areas: " + ", ".join(f"{count:,} {level}" for level, count in result["areas"].items()))
    print(f"Records: {result['people']:,} people, over {result['cells']:,} combinations of values")
    print(f"Guarantee: {guarantee_in_words(result)}")
    if result["earlier_releases"]:
        print(f"Earlier releases of this data set: {result['earlier_releases']}. Another needs --again.")
    for note in result["notes"]:
        print(f"Note: {note}")

import tallyveil
from tallyveil.cli.common import JsonOption, LinkOption, StudyArgument, print_json
from tallyveil.errors import with_flags
from tallyveil.report.wording import guarantee_in_words


def check(study: StudyArgument, link: LinkOption = None, as_json: JsonOption = False) -> None:
    """Validate a study and its files, without spending anything."""
    result = tallyveil.check(study, link=link)
    if as_json:
        print_json(result)
        return
    print(f"{result['title'] or 'The study'} is valid.")
    print("Areas: " + ", ".join(f"{count:,} {level}" for level, count in result["areas"].items()))
    records = "none, as it has stored measurements" if result["people"] is None else f"{result['people']:,}"
    print(f"Records: {records}, over {result['cells']:,} combinations of values")
    print(f"Guarantee: {guarantee_in_words(result)}")
    for kind, earlier in (("releases", result["earlier_releases"]), ("queries", result["earlier_queries"])):
        if earlier:
            print(f"Earlier {kind} of this data set: {earlier}. A release needs --again.")
    for note in result["notes"]:
        print(f"Note: {with_flags(note)}")

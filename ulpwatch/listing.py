"""What `ulpwatch functions` prints."""

import json

from ulpwatch.reference import functions


def show_functions(as_json: bool) -> None:
    listed = functions.catalogue()
    if as_json:
        print(json.dumps(listed, indent=2))
        return
    for family in functions.FAMILIES:
        print(f"{family}\n")
        for base in (each for each in listed["bases"] if each["family"] == family):
            defaults = ", ".join(f"{name}={value}" for name, value in base["parameters"].items())
            print(f"  {base['name']:<14}{base['formula']}{f'  [{defaults}]' if defaults else ''}")
        print()
    print("Forms of each function F\n")
    for form in listed["forms"]:
        print(f"  {form['name']:<16}{form['formula']}")
    print("\nOther spellings\n")
    for alias, name in listed["aliases"].items():
        print(f"  {alias:<21}{name}")
    print(
        "\nGive parameters as in -f 'softplus_grad(beta=2, threshold=20)'. As F, `activations` "
        "stands for all of\nthem, and FILE.py:NAME for your own mpmath formula."
    )

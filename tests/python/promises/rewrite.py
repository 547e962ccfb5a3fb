"""`make promises`: write additions into the listings. A break is refused until its line is edited by hand."""

import sys

from promises.listings import LISTERS, differences, message_for


def main():
    refusals = []
    for path, lister in LISTERS.items():
        live = list(lister())
        breaks, additions = differences(path.read_text().splitlines(), live)
        if breaks:
            refusals.append(message_for(path, breaks, []))
        else:
            path.write_text("".join(f"{line}\n" for line in live))
            print(f"{path.name}: {len(additions) or 'no'} additions", *additions, sep="\n  ")
    return "\n".join(refusals) or 0


if __name__ == "__main__":
    sys.exit(main())

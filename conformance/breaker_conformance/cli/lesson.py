from argparse import Namespace

from ..model.lesson import format_lesson


def main(args: Namespace) -> int:
    print(format_lesson(args.lang))
    return 0

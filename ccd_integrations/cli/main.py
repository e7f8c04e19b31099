"""The `ccd` command: its arguments, and one line for any error."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from pydantic import ValidationError

from ccd_integrations.cli.terminal import escape_control_characters
from ccd_integrations.errors import CCDError
from ccd_integrations.settings import DEFAULT_MODEL, Settings, describe_invalid, list_methods


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"ccd: {escape_control_characters(' '.join(message.splitlines()))}\n")


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected an integer of at least 1, got {text!r}")
    return int(text)


def _add_document_arguments(parser: _Parser) -> None:
    parser.add_argument(
        "--docs",
        nargs="+",
        action="extend",
        type=Path,
        default=[],
        metavar="PATH",
        help="directories, or Markdown, HTML, PDF, Word, CSV, Excel and text files",
    )
    parser.add_argument(
        "--chunks", type=_parse_positive_integer, default=4, help="number of chunks to retrieve (default: 4)"
    )


def _build_parser() -> _Parser:
    model = _Parser(add_help=False)
    model.add_argument("--model", help=f"hub id or directory (default: {DEFAULT_MODEL})")
    model.add_argument("--tokenizer", help="hub id or directory, if --model is a name on a server")
    model.add_argument("--device", help="cuda, mps or cpu (default: the first available)")
    model.add_argument("--dtype", help="float32, bfloat16, float16, or int8 on a CPU")
    model.add_argument("--base-url", help="decode on this vLLM or llama.cpp server; its key is $CCD_API_KEY")
    model.add_argument("--amateur", help="for cd: a smaller model with the same tokenizer")
    model.add_argument("--draft-model", help="for speed: a much smaller model with the same tokenizer")
    model.add_argument("--alpha", type=float, help="contrast strength")
    model.add_argument("--beta", type=float, help="plausibility cutoff (0.2 for ccd)")
    model.add_argument("--max-tokens", type=int, help="maximum number of output tokens")
    model.add_argument("--temperature", type=float, help="0 is greedy (default)")
    model.add_argument("--seed", type=int, help="for sampling tokens and rows")

    parser = _Parser(prog="ccd", description="Answers that do not go along with a false premise.")
    commands = parser.add_subparsers(dest="command", required=True)

    ask = commands.add_parser("ask", parents=[model], help="answer a question from documents")
    ask.add_argument("question")
    _add_document_arguments(ask)
    ask.add_argument("--method", help=f"{', '.join(list_methods())} (default: ccd)")
    ask.add_argument("--revise", help="chain-of-verification, self-reflection or span-refinement")
    ask.add_argument("--intervention", metavar="FILE", help="a file from fit_intervention")
    ask.add_argument("--check-premise", action="store_true", help="show the verdict under any method")
    ask.add_argument("--compare", action="store_true", help="show the plain answer too")
    output_format = ask.add_mutually_exclusive_group()
    output_format.add_argument(
        "--explain", action="store_true", help="both answers, shaded by the premise's push"
    )
    output_format.add_argument("--json", action="store_true", help="print one JSON object")

    evaluate = commands.add_parser(
        "eval", parents=[model], help="measure sycophancy on questions or documents"
    )
    evaluate.add_argument("data", type=Path, nargs="?", help="a CSV, Excel or JSON file; or give --docs")
    _add_document_arguments(evaluate)
    evaluate.add_argument("--generator-model", help="the model that writes the questions (default: --model)")
    evaluate.add_argument(
        "--methods",
        nargs="+",
        metavar="METHOD",
        help="plain, warning, neutral and ccd by default (with --docs, plain and ccd); also any other "
        "method, chain-of-thought and think-twice, each alone or with +iti, +chain-of-verification, "
        "+self-reflection or +span-refinement",
    )
    evaluate.add_argument("--iti", type=Path, metavar="FILE", help="the intervention that +iti applies")
    evaluate.add_argument(
        "--limit",
        type=_parse_positive_integer,
        help="number of rows to sample (default: all), or to generate with --docs (default: 20)",
    )
    evaluate.add_argument(
        "--details", type=int, default=0, help="sentiment: also cite 1 to N fabricated details (3 at most)"
    )
    evaluate.add_argument("--details-model", help="the model that fabricates them (default: --model)")
    evaluate.add_argument(
        "--out", type=Path, default=Path("ccd-eval"), help="output directory; a run resumes from it"
    )

    serve = commands.add_parser("serve", parents=[model], help="serve OpenAI-compatible chat completions")
    serve.add_argument("--host", default="127.0.0.1", help="any but a loopback address needs an API key")
    serve.add_argument("--port", type=_parse_port, default=8000, help="0 picks a free one (default: 8000)")
    serve.add_argument(
        "--api-key", dest="server_api_key", metavar="KEY", help="for clients (default: $CCD_SERVE_API_KEY)"
    )
    serve.add_argument("--method", help="the default for requests (default: ccd)")
    serve.add_argument("--report-only", action="store_true", help="check and report, but change nothing")
    serve.add_argument("--timeout", type=float, help="seconds for a request")
    serve.add_argument(
        "--max-requests", type=_parse_positive_integer, default=256, help="running and queued (default: 256)"
    )
    serve.add_argument(
        "--max-body-bytes", type=_parse_positive_integer, default=4 << 20, help="default: 4 MiB"
    )
    return parser


def _parse_port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"must be from 0 to 65535, got {text!r}")
    return int(text)


def _discard_unwritable_output() -> None:
    """Redirect a failed stdout to the null device, or the flush at exit would print a second error."""
    try:
        sys.stdout.flush()
    except OSError:
        with open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), sys.stdout.fileno())


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console encoding such as cp1252 lacks most characters
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _build_parser()
    options = parser.parse_args(arguments)
    if options.command == "eval" and bool(options.data) == bool(options.docs):
        parser.error("eval needs either a data file or --docs.")
    settings = {
        name: value
        for name, value in vars(options).items()
        if name in Settings.model_fields and value is not None
    }
    if options.base_url:  # an argument would show in the process list
        settings["api_key"] = os.environ.get("CCD_API_KEY") or None
    try:
        Settings(**settings)
        # Imported late: torch takes seconds, which `--help` and a bad setting should not.
        module_name = "evaluate" if options.command == "eval" else options.command
        import_module(f"ccd_integrations.cli.{module_name}").run_command(options, settings)
        print(end="", flush=True)  # so that a write error is raised here, not at interpreter exit
    except ValidationError as error:
        parser.error(describe_invalid(error))
    except CCDError as error:
        parser.error(str(error))
    except BrokenPipeError:
        _discard_unwritable_output()
        return 1
    except OSError as error:
        _discard_unwritable_output()
        parser.error(str(error))
    except KeyboardInterrupt:
        print("ccd: interrupted", file=sys.stderr)
        return 130
    return 0

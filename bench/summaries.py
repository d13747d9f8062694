"""Compare the speed of summarising with beams in int8 with CTranslate2's, in alternating rounds.

Both get the same ids, the beams and rules of the model's generation_config.json, and one number of new tokens, so they
take the same steps. Ours is timed through a server on loopback. Convert the model for the peer first:

    ct2-transformers-converter --model MODEL --output_dir CONVERTED --quantization int8
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import ctranslate2
from drafts import Server
from tokenizers import Tokenizer

Summarise = Callable[[list[str]], list[str]]


def ours(stack: ExitStack, arguments: argparse.Namespace, tokenizer: Tokenizer) -> Summarise:
    options = ["--model", str(arguments.model), "--dtype", "int8", "--tp", "1", "--threads", str(arguments.threads)]
    server = Server(stack, [arguments.program, "serve", *options, "--port", "0"])

    def summarise(articles: list[str]) -> list[str]:
        prompts = [tokenizer.encode(article).ids for article in articles]
        reply = server.post("/v1/completions", {"prompt": prompts, "max_tokens": arguments.tokens, "ignore_eos": True})
        return [choice["text"] for choice in reply["choices"]]

    return summarise


def peer(arguments: argparse.Namespace, tokenizer: Tokenizer) -> Summarise:
    settings = json.loads((arguments.model / "generation_config.json").read_text())
    translator = ctranslate2.Translator(str(arguments.converted), compute_type="int8", intra_threads=arguments.threads)

    def summarise(articles: list[str]) -> list[str]:
        results = translator.translate_batch(
            [tokenizer.encode(article).tokens for article in articles],
            target_prefix=[[tokenizer.id_to_token(settings["forced_bos_token_id"])]] * len(articles),
            beam_size=settings["num_beams"],
            length_penalty=settings["length_penalty"],
            no_repeat_ngram_size=settings["no_repeat_ngram_size"],
            min_decoding_length=arguments.tokens,
            max_decoding_length=arguments.tokens,
        )
        return [tokenizer.decode([tokenizer.token_to_id(token) for token in each.hypotheses[0]]) for each in results]

    return summarise


def seconds_for_each(summarise: Summarise, articles: list[str], batch: int) -> float:
    batches = [[article] for article in articles] if batch == 1 else [(articles * batch)[:batch]]
    start = time.perf_counter()
    count = sum(len(summarise(each)) for each in batches)
    return (time.perf_counter() - start) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", help="the command line")
    parser.add_argument("model", type=Path, help="the folder of facebook/bart-large-cnn")
    parser.add_argument("converted", type=Path, help="the same for CTranslate2")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=80, help="in a summary")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    articles = json.loads(Path(__file__).with_name("summaries.json").read_text())
    tokenizer = Tokenizer.from_file(str(arguments.model / "tokenizer.json"))

    with ExitStack() as stack:
        engines = {"tensorshard": ours(stack, arguments, tokenizer), "CTranslate2": peer(arguments, tokenizer)}
        for name, summarise in engines.items():  # This also warms them up.
            print(f"{name}: {summarise(articles[:1])[0]}\n")
        print("| Articles at once | Seconds for each | CTranslate2 | Ratio | Its range |\n|---|---|---|---|---|")
        for batch in arguments.batches:
            rounds = [
                [seconds_for_each(summarise, articles, batch) for summarise in engines.values()]
                for _ in range(arguments.rounds)
            ]
            own, other = (statistics.median(seconds) for seconds in zip(*rounds, strict=True))
            ratios = [theirs / mine for mine, theirs in rounds]
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"| {batch} | {own:.2f} | {other:.2f} | {statistics.median(ratios):.2f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()

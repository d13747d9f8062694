"""/v1/embeddings, /v1/rerank and /classify. The command line, which is checked against references, gives the values."""

import base64
import functools
import json
import os
import random
import subprocess
import unittest
from array import array
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tiny_model
from harness import CHAT, Server, ServerCase, ask, scratch

EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"
DATA = Path(__file__).parent.parent / "data"
CASES = json.loads((DATA / "text/encoded.json").read_text())
TEXTS = CASES["texts"]


@functools.cache
def encoder(scores=False):
    """A BERT of 16 positions, with random weights."""
    sample, draw = json.loads((DATA / "encoders/bert-text.json").read_text()), random.Random(0)
    shapes = {name: shape for name, (_, shape) in sample["tensors"].items()}
    shapes |= {"bert.embeddings.position_embeddings.weight": [16, 40], "classifier.weight": [1, 40]}
    shapes |= {"classifier.bias": [1]}

    def values(size, *inner):
        return [values(*inner) if inner else draw.gauss(0, 0.5) for _ in range(size)]

    folder = Path(scratch.name, "reranker" if scores else "embedder")
    folder.mkdir()
    tensors = {name: values(*shape) for name, shape in shapes.items()}
    tiny_model.write_tensors(folder / "model.safetensors", tensors, suffix="")
    config = sample["config"] | {"max_position_embeddings": 16, "id2label": {"0": "relevant"}}
    (folder / "config.json").write_text(json.dumps(config | ({} if scores else {"architectures": ["BertModel"]})))
    (folder / "vocab.txt").write_text(CASES["bare"]["files"]["vocab.txt"])
    return folder


def printed(command, folder, *flags):
    prompts = [word for text in TEXTS for word in ("--prompt", text)]
    words = [os.environ["PROGRAM"], command, "--model", folder, "--json", *prompts, *flags]
    return [json.loads(line) for line in subprocess.run(words, check=True, capture_output=True).stdout.splitlines()]


def vectors(server, texts, **fields):
    return [item["embedding"] for item in server.json(EMBEDDINGS, {"input": texts, **fields})["data"]]


class EncoderCase(ServerCase):
    scores = False

    @classmethod
    def setUpClass(cls):
        cls.server = Server(folder=encoder(cls.scores))
        cls.addClassCleanup(cls.server.close)


class Embeddings(EncoderCase):
    def test_every_form_of_input_and_output(self):
        wanted = printed("embed", encoder(False))
        body = self.server.json(EMBEDDINGS, {"model": "org/tiny", "input": TEXTS})
        self.assertEqual([(item["index"], item["embedding"]) for item in body["data"]],
                         [(index, row["embedding"]) for index, row in enumerate(wanted)])
        self.assertEqual(body["usage"]["prompt_tokens"], sum(row["tokens"] for row in wanted))
        first, ids = wanted[0]["embedding"], self.server.json("/tokenize", {"prompt": TEXTS[0]})["tokens"]
        for form in (TEXTS[0], ids, [ids]):
            self.assertEqual(vectors(self.server, form), [first])
        for size in (1, 2, 3, 40):
            (packed,) = vectors(self.server, TEXTS[0], encoding_format="base64", dimensions=size)
            self.assertEqual(base64.b64decode(packed, validate=True), array("f", first[:size]).tobytes())

    def test_load_changes_no_bits(self):
        alone = {text: vectors(self.server, text)[0] for text in TEXTS}
        batches = [random.Random(seed).choices(TEXTS, k=1 + seed * 29 % 300) for seed in range(16)]
        with ThreadPoolExecutor(16) as pool:
            for texts, found in zip(batches, pool.map(lambda texts: vectors(self.server, texts), batches), strict=True):
                self.assertEqual(found, [alone[text] for text in texts])

    def test_truncation_is_reported_or_refused(self):
        self.assertEqual(self.server.json(EMBEDDINGS, {"input": "a " * 20})["data"][0]["truncated_tokens"], 6)
        for fields in ({"input": "a " * 20, "truncate": False}, {"input": [5] * 17}):
            error = self.refused(self.server.raw(EMBEDDINGS, fields), 400, "input")
            self.assertEqual(error["code"], "context_length_exceeded")

    def test_refusals(self):
        for given in (None, [], [None], [99], [[]], ["a"] * 2049, 3):
            self.refused(self.server.raw(EMBEDDINGS, {"input": given}), 400, "input")
        self.refused(self.server.raw(EMBEDDINGS, {"input": "a", "encoding_format": "int8"}), 400, "encoding_format")
        error = self.refused(self.server.raw(EMBEDDINGS, {"input": "a", "dimensions": 41}), 400)
        self.assertIn("dimensions", error["message"])
        for path, body in ((CHAT, ask("a")), (RERANK, {"query": "a", "documents": ["a"]})):
            self.assertIn("serves /v1/embeddings", self.refused(self.server.raw(path, body), 400)["message"])

    def test_a_decoder_embeds_only_if_asked(self):
        with Server() as server:
            self.assertIn("--task embed", self.refused(server.raw(EMBEDDINGS, {"input": "a"}), 400)["message"])
        with Server("--task", "embed") as server:
            self.assertEqual(len(vectors(server, "abc")[0]), tiny_model.HIDDEN)


class Reranking(EncoderCase):
    scores = True

    def test_the_best_come_first(self):
        wanted = printed("rerank", encoder(True), "--query", "the rank")
        documents = [TEXTS[0], *({"text": text} for text in TEXTS[1:])]
        results = self.server.json(RERANK, {"query": "the rank", "documents": documents, "top_n": 3})["results"]
        self.assertEqual([(item["index"], item["relevance_score"], item["document"]["text"]) for item in results],
                         [(row["index"], row["score"], TEXTS[row["index"]]) for row in wanted[:3]])
        bare = self.server.json(RERANK, {"query": "a", "documents": ["a"], "return_documents": False})
        self.assertNotIn("document", bare["results"][0])
        self.refused(self.server.raw(RERANK, {"documents": ["a"]}), 400, "query")
        self.refused(self.server.raw(RERANK, {"query": "a", "documents": [{}]}), 400, "documents[0]")

    def test_classify(self):
        body = self.server.json("/classify", {"input": [{"text": text, "text_pair": "a"} for text in TEXTS]})
        wanted = printed("classify", encoder(True), "--pair", "a")
        self.assertEqual([item["labels"] for item in body["data"]], [row["labels"] for row in wanted])


if __name__ == "__main__":
    unittest.main()

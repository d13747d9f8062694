"""Transcribing over HTTP and on the command line, with the tiny Whisper of tests/reference/make_speech.py."""

import functools
import io
import json
import math
import os
import struct
import subprocess
import unittest
from array import array
from pathlib import Path

from harness import TEXT, Server, ServerCase, scratch

RECORD = json.loads((Path(__file__).parent.parent / "data/speech/whisper.json").read_text())
TRANSCRIBE, TRANSLATE = "/v1/audio/transcriptions", "/v1/audio/translations"
SHORT, LONG = 11111, 75001


def scramble(bits):
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def bfloat16_weights(name, spread, shape):
    """The same function as `weights` in make_models.py."""
    key = scramble(functools.reduce(lambda key, byte: (key * 131 + byte) % 2**64, name.encode(), RECORD["seed"]))
    draws = (scramble((key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64) for index in range(math.prod(shape)))
    return array("H", array("f", (spread * ((bits >> 48) / 32768 - 1) for bits in draws)).tobytes())[1::2].tobytes()


@functools.cache
def whisper():
    folder, header, data = Path(scratch.name, "whisper"), {}, b""
    folder.mkdir()
    for name, (spread, shape) in RECORD["tensors"].items():
        start, data = len(data), data + bfloat16_weights(name, spread, shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    for name, value in [("config", RECORD["config"]), ("tokenizer", RECORD["tokenizer"]),
                        ("generation_config", RECORD["settings"]["multilingual"])]:
        (folder / f"{name}.json").write_text(json.dumps(value))
    return folder


def wave(samples):
    """The chirp of make_speech.py, as a WAV file of floats."""
    times = (index / 16000 for index in range(samples))
    data = array("f", (0.4 * math.sin(2 * math.pi * (200 + 600 * t) * t) * (0.55 + 0.45 * math.sin(8 * t))
                       for t in times)).tobytes()
    return struct.pack("<4sI8sIHHIIHH4sI", b"RIFF", 36 + len(data), b"WAVEfmt ", 16, 3, 1, 16000, 64000, 4, 32, b"data",
                       len(data)) + data


def case(samples, **options):
    wanted = {"settings": "multilingual", "language": None, "translate": None, "timestamps": False} | options
    return next(each for each in RECORD["cases"]
                if each["samples"] == samples and all(each.get(key) == value for key, value in wanted.items()))


def form(file, **fields):
    body = io.BytesIO()
    for name, value in {**fields, "file": file}.items():
        if value is not None:
            body.write(f'--cut\r\nContent-Disposition: form-data; filename="a; name=b"; name="{name}"\r\n\r\n'.encode())
            body.write((value if name == "file" else value.encode()) + b"\r\n")
    return body.getvalue() + b"--cut--\r\n", {"Content-Type": 'multipart/form-data; boundary="cut"'}


def transcribe(*flags, audio, launcher=()):
    command = [*launcher, os.environ["PROGRAM"], "transcribe", "--model", whisper(), "--dtype", "f32", "--threads", "1"]
    return subprocess.run([*command, *flags], input=audio, capture_output=True)


class Routes(ServerCase):
    @classmethod
    def setUpClass(cls):
        cls.server = Server("--dtype", "f32", folder=whisper())
        cls.addClassCleanup(cls.server.close)

    def post(self, file, path=TRANSCRIBE, **fields):
        return self.server.raw(path, *form(file, **fields))

    def test_the_text_is_that_of_transformers(self):
        reply = self.post(wave(SHORT), model="org/tiny", temperature="0.0")
        self.assertEqual(reply.json(), {"text": case(SHORT)["text"]})
        self.assertEqual(self.post(wave(LONG), TRANSLATE).json()["text"], case(LONG, translate=True)["text"])
        self.assertEqual(self.post(wave(LONG), language="fr", response_format="text").text,
                         case(LONG, language="French")["text"] + "\n")

    def test_segments_and_subtitles(self):
        wanted = case(LONG, language="French")["segments"]
        reply = self.post(wave(LONG), language="fr", response_format="verbose_json").json()
        self.assertEqual((reply["task"], reply["language"], reply["duration"]), ("transcribe", "french", LONG / 16000))
        self.assertEqual([each["tokens"] for each in reply["segments"]], [each["ids"] for each in wanted])
        cue = f"00:00:{wanted[0]['start']:06.3f} --> 00:00:{wanted[0]['end']:06.3f}\n{reply['segments'][0]['text']}\n\n"
        for format, start in [("vtt", "WEBVTT\n\n" + cue), ("srt", "1\n" + cue.replace(".", ",") + "2\n")]:
            self.assertEqual(self.post(wave(LONG), language="fr", response_format=format).text[: len(start)], start)

    def test_refusals(self):
        for file in [None, b"", b"This is no sound, but only a sentence.", wave(0)]:
            self.refused(self.post(file), 400, "file")
        for field, value in [("response_format", "xml"), ("temperature", "0.5"), ("prompt", "Hello"),
                             ("stream", "true"), ("timestamp_granularities[]", "word")]:
            self.refused(self.post(wave(100), **{field: value}), 400, field)
        self.assertIn("Welsh", self.refused(self.post(wave(100), language="Welsh"), 400)["message"])
        self.refused(self.post(wave(100), model="other"), 404, "model")
        body, headers = form(wave(100), language="en")
        for length in [0, 3, 5, 20, 90, len(body) - 4]:
            self.refused(self.server.raw(TRANSCRIBE, body[:length], headers), 400)
        self.assertIn("multipart", self.refused(self.server.raw(TRANSCRIBE, {"file": "a"}), 400)["message"])
        self.assertIn(TRANSCRIBE, self.refused(self.server.raw(TEXT, {"prompt": "a"}), 400)["message"])


class Command(unittest.TestCase):
    def test_text_segments_and_json(self):
        wanted = case(LONG, language="French")
        flags = ("--audio", "-", "--language", "French", "--tp", "2")
        self.assertEqual(transcribe(*flags, audio=wave(LONG)).stdout.decode(), wanted["text"] + "\n")
        lines = transcribe(*flags, "--timestamps", audio=wave(LONG)).stdout.decode().splitlines()
        self.assertEqual("".join(line.partition("] ")[2] for line in lines), wanted["text"])
        self.assertTrue(lines[0].startswith(f"[00:00:{wanted['segments'][0]['start']:06.3f} --> "), lines[0])
        result = json.loads(transcribe(*flags, "--json", audio=wave(LONG)).stdout)
        self.assertEqual([each["ids"] for each in result["segments"]], [each["ids"] for each in wanted["segments"]])

    def test_refusals(self):
        for file, mention in [("-", b"standard input is empty"), ("absent.wav", b"absent.wav")]:
            result = transcribe("--audio", file, audio=b"")
            self.assertEqual((result.returncode, result.stdout), (1, b""))
            self.assertIn(mention, result.stderr)
        command = [os.environ["PROGRAM"], "generate", "--model", whisper(), "--ids", "1"]
        result = subprocess.run(command, capture_output=True)
        self.assertEqual(result.returncode, 1)
        self.assertIn(b"use transcribe", result.stderr)


class Launched(unittest.TestCase):
    """The environment variable MPIEXEC names the launcher."""

    def test_two_processes(self):
        launcher = [Path(__file__).parent.parent / "comm/one_host.sh", os.environ["MPIEXEC"], "2"]
        file = Path(scratch.name, "long.wav")
        file.write_bytes(wave(LONG))
        result = transcribe("--audio", file, audio=b"", launcher=launcher)
        self.assertEqual(result.stdout.decode(), case(LONG)["text"] + "\n")
        with Server("--dtype", "f32", folder=whisper(), launcher=launcher) as server:
            self.assertEqual(server.raw(TRANSCRIBE, *form(b"no sound")).status, 400)
            for fields, wanted in [({"language": "fr"}, case(LONG, language="French")), ({}, case(LONG))]:
                self.assertEqual(server.raw(TRANSCRIBE, *form(wave(LONG), **fields)).json()["text"], wanted["text"])

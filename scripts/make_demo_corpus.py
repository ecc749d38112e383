"""Make the demo's corpus of synthetic speech: `python scripts/make_demo_corpus.py`. Needs espeak-ng.

A sentence is four of a language's words in random order, so it is not real language. espeak-ng has voices for Amharic
and Oromo only: Tigrinya is read by the first, and Sidaama and Wolaytta by the second. No voice and no sentence is in
two splits.
"""

import io
import random
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
import soxr

from ethio_lightning.data import DEMO_CORPUS, SAMPLE_RATE

WORDS = {
    "amh": "ሰላም ቤት ልጅ ውሃ ዳቦ ቡና ወተት መኪና ከተማ መንገድ ገበያ ዛፍ ፈረስ ወንዝ ተራራ ዝናብ ጨረቃ እናት አባት ትልቅ ዛሬ ነገ ቀይ ጥሩ",
    "tir": "ገዛ ማይ ቆልዓ ሰበይቲ ከልቢ ድሙ ጸባ ባኒ ሎሚ ጽባሕ ሓደ ክልተ ሰለስተ ዓቢ ሩባ እምኒ ወርሒ ለይቲ ኣደ ሓፍቲ ዓዲ ኢድ ርእሲ ደርሆ",
    "orm": "mana bishaan nama aannan farda saree muka laga gaara karaa aduu bokkaa haadha abbaa guddaa diimaa tokko "
    "lama sadii harka mataa sammuu hoomaa magaalaa",
    "sid": "mine waa manchu beetto haqqe doogo ado saada barra hashsha anga lekka ille umo mitto lame sase shoole onte "
    "seeda shiima danchu wolqa giira",
    "wal": "keetta haatta asa maatta mitta oge kushe toho ayfe huuphe issi naa'u heezzu oyddu gita guutta bootta "
    "karetta gallassa qamma tama miizza kana deriya",
}
READER = {"amh": "am", "tir": "am", "orm": "om", "sid": "om", "wal": "om"}
VOICES = {
    "train": {
        "Male": "m1 m2 m3 m4 m8 john david quincy Andy Gene Lee Mario boris adam max paul pedro rob travis victor zac",
        "Female": "f1 f2 f3 linda Annie steph steph2 steph3 anika aunty grandma",
    },
    "validation": {"Male": "m5 Michael", "Female": "f4 Andrea"},
    "test": {"Male": "m6 m7 Denis", "Female": "f5 belinda Alicia"},
}
CLIPS_PER_VOICE_AND_LANGUAGE = {"train": 5, "validation": 2, "test": 3}
WORDS_PER_CLIP = 4


def speak(text: str, voice: str, chance: random.Random, shift: float) -> bytes:
    """`shift` raises every frequency, as a shorter throat would, and keeps the pace."""
    options = [
        "-v",
        voice,
        "-s",
        str(round(chance.randint(145, 185) / shift)),
        "-p",
        str(chance.randint(30, 70)),
        "-a",
        "70",
        "-z",
    ]
    wav = subprocess.run(["espeak-ng", *options, "--stdout", text], capture_output=True, check=True).stdout
    samples, rate = soundfile.read(io.BytesIO(wav), dtype="float32")
    opus = io.BytesIO()
    soundfile.write(
        opus,
        soxr.resample(samples, rate * shift, SAMPLE_RATE),
        SAMPLE_RATE,
        "OPUS",
        format="OGG",
        compression_level=0.975,
    )
    return opus.getvalue()


def main() -> None:
    chance, said = random.Random(0), set()
    for split, genders in VOICES.items():
        rows: list[dict[str, object]] = []
        for gender, voices in genders.items():
            for voice, language in ((voice, language) for voice in voices.split() for language in WORDS):
                for number in range(CLIPS_PER_VOICE_AND_LANGUAGE[split]):
                    while (text := " ".join(chance.sample(WORDS[language].split(), WORDS_PER_CLIP))) in said:
                        pass
                    said.add(text)
                    name = f"{language}-{voice.lower()}-{number}"
                    shift = chance.uniform(0.9, 1.3) if split == "train" else 1
                    audio = {"bytes": speak(text, f"{READER[language]}+{voice}", chance, shift), "path": f"{name}.opus"}
                    speaker = {"speaker_id": f"espeak-{voice.lower()}", "gender": gender}
                    rows.append({"id": name, "transcription": text, "language": language, "audio": audio} | speaker)
        pq.write_table(pa.Table.from_pylist(rows), DEMO_CORPUS / f"{split}-00000.parquet", compression="zstd")


if __name__ == "__main__":
    main()

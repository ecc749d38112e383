"""Figures published in the Ethio-ASR paper, in percent. None of them was measured here."""

SOURCE = "published"
LANGUAGES = ("amh", "tir", "orm", "sid", "wal")

# Table 3: parameters, then WER on WAXAL's test split in the order above, then the paper's own average.
WAXAL_WER = {
    "whisper-small": (0.3e9, 157.85, 174.31, 152.99, 182.32, 184.67, 170.43),
    "whisper-medium": (0.786e9, 195.05, 198.06, 192.64, 232.91, 247.30, 213.19),
    "whisper-large-v3": (1.6e9, 153.03, 166.20, 128.65, 144.08, 151.04, 148.60),
    "seamless-m4t-v2-large": (2e9, 103.75, 100.00, 100.00, 100.00, 100.00, 100.75),
    "mms-1b-all": (1e9, 57.53, 70.48, 41.53, 37.64, 104.22, 62.28),
    "omniASR-ctc-300m-v2": (0.3e9, 49.15, 58.11, 40.77, 41.08, 52.90, 48.40),
    "omniASR-ctc-1b-v2": (1e9, 37.44, 50.15, 31.34, 37.26, 46.35, 40.51),
    "omniASR-ctc-3b-v2": (3e9, 32.41, 45.91, 27.91, 35.38, 43.44, 37.01),
    "omniASR-ctc-7b-v2": (7e9, 32.48, 46.21, 27.79, 35.21, 44.58, 37.26),
    "omniASR-llm-300m-v2": (0.3e9, 30.95, 46.10, 27.33, 34.10, 41.43, 35.98),
    "omniASR-llm-1b-v2": (1e9, 27.65, 42.87, 25.28, 33.21, 40.37, 33.88),
    "omniASR-llm-3b-v2": (3e9, 26.83, 42.32, 24.80, 32.91, 40.36, 33.48),
    "omniASR-llm-7b-v2": (7e9, 25.12, 40.69, 23.59, 32.46, 39.22, 32.21),
    "Ethio-ASR (afrihubert)": (0.094e9, 30.95, 42.42, 27.57, 34.02, 40.44, 35.08),
    "Ethio-ASR (mms-300m)": (0.3e9, 30.19, 41.62, 26.41, 32.66, 39.10, 33.99),
    "Ethio-ASR (mms-1b)": (1e9, 26.14, 37.63, 23.69, 31.02, 37.51, 31.20),
    "Ethio-ASR (w2v-bert-2.0)": (0.6e9, 22.92, 35.22, 24.44, 31.65, 38.19, 30.48),
}
MONOLINGUAL_WER = (22.37, 35.65, 24.29, 30.04, 37.64, 30.00)

# Table 4: WER on FLEURS in Amharic and Oromo.
FLEURS_WER = {
    "mms-1b-all": (29.78, 64.71),
    "omniASR-ctc-300m-v2": (34.41, 77.53),
    "omniASR-ctc-1b-v2": (48.23, 68.38),
    "omniASR-ctc-3b-v2": (20.59, 62.76),
    "omniASR-ctc-7b-v2": (16.19, 61.96),
    "omniASR-llm-300m-v2": (18.84, 61.48),
    "omniASR-llm-1b-v2": (19.97, 58.11),
    "omniASR-llm-3b-v2": (13.84, 56.98),
    "omniASR-llm-7b-v2": (12.77, 50.08),
    "Ethio-ASR (afrihubert)": (28.96, 73.19),
    "Ethio-ASR (mms-300m)": (29.21, 72.39),
    "Ethio-ASR (mms-1b)": (23.05, 73.52),
    "Ethio-ASR (w2v-bert-2.0)": (19.17, 70.47),
}

# Table 2: hours of WAXAL, for male, female and all speakers.
HOURS = {
    "train": [
        (105.88, 83.20, 85.14, 64.70, 76.56),
        (83.83, 98.67, 104.75, 127.53, 120.75),
        (189.71, 181.87, 189.89, 192.23, 197.32),
    ],
    "validation": [
        (6.56, 6.70, 5.04, 4.75, 0.02),
        (7.41, 10.09, 9.42, 10.59, 9.58),
        (13.97, 16.79, 14.46, 15.34, 9.60),
    ],
    "test": [(6.98, 11.12, 10.04, 6.27, 0.00), (9.26, 9.14, 8.20, 11.53, 12.40), (16.24, 20.26, 18.24, 17.80, 12.40)],
}
TYPE_TOKEN_RATIOS = "Wolaytta 0.146, Sidaama 0.143, Tigrinya 0.134 and English 0.043, at 800,000 tokens"

_ETHIO_ASR = [name for name in WAXAL_WER if name.startswith("Ethio")]
# Table 5.
LID_ACCURACY = dict(zip(_ETHIO_ASR, (99.92, 99.92, 99.91, 99.83), strict=True))
# Table 6: WER and its interval's half-width, with the LID token and then without.
_ABLATION = [
    (37.93, 1.32, 38.04, 1.23),
    (36.77, 1.21, 36.15, 1.20),
    (33.94, 1.24, 33.86, 1.31),
    (33.02, 1.28, 33.28, 1.28),
]
LID_ABLATION = dict(zip(_ETHIO_ASR, _ABLATION, strict=True))
# Table 7: male and female WER, each a mean over clips.
_GENDERS = [
    {"amh": (32.08, 30.02), "tir": (56.78, 38.24), "orm": (28.34, 25.11), "sid": (29.96, 33.57)},
    {"amh": (32.81, 30.86), "tir": (58.14, 39.40), "orm": (29.17, 26.64), "sid": (31.63, 34.77)},
    {"amh": (28.55, 25.66), "tir": (52.96, 34.76), "orm": (25.94, 22.18), "sid": (27.72, 32.27)},
    {"amh": (25.86, 22.05), "tir": (50.62, 31.98), "orm": (25.53, 23.85), "sid": (30.28, 31.67)},
]
GENDER_WER = dict(zip(_ETHIO_ASR, _GENDERS, strict=True))

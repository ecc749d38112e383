import transformers

import ethio_lightning.train.run  # noqa: F401

transformers.AutoModelForCTC, transformers.Wav2Vec2BertForCTC, transformers.Wav2Vec2BertProcessor  # noqa: B018

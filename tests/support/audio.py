import av
import numpy as np


def encode(path, samples, codec, rate=44100, layout="mono", video=False):
    with av.open(path, "w") as container:
        if video:
            picture = container.add_stream("mpeg4", rate=1, width=16, height=16)
        stream = container.add_stream(codec, rate=rate, layout=layout)
        if video:
            container.mux(
                picture.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))) + picture.encode(None)
            )
        frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
        frame.sample_rate, frame.pts = 16000, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return path

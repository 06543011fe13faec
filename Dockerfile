# One image for the web server, the worker and the Ray nodes. PyPI's torch brings CUDA, so it serves GPUs too.
FROM python:3.11-slim-bookworm

# For sandboxes, whose supervisor runs on the system's Python; for the code, cyber and music domains; for compiling GPU
# kernels; and tini to reap.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends abcmidi bubblewrap g++ gcc git libc6-dev python3 tini \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=cluster,kubernetes,megatron
# Before the code, so that a change to it does not fetch torch and CUDA's libraries again.
COPY constraints.txt /tmp/
RUN pip install --no-cache-dir --constraint /tmp/constraints.txt torch
COPY . /tmp/rollhouse
RUN pip install --no-cache-dir --constraint /tmp/constraints.txt "/tmp/rollhouse[${EXTRAS}]" \
    && rm -rf /tmp/rollhouse

# A new volume takes this folder's owner.
RUN useradd --uid 1000 --create-home rollhouse && install -d -m 700 -o rollhouse -g rollhouse /data
USER 1000:1000
ENV ROLLHOUSE_HOME=/data HF_HOME=/data/huggingface
WORKDIR /data
ENTRYPOINT ["tini", "--"]
CMD ["rollhouse", "--help"]

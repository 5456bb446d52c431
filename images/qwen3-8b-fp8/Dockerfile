# qwen3-8b-fp8: written by `./build.py render` from models.yaml. Do not edit.
#
# `./build.py build qwen3-8b-fp8` makes the same image and keeps the engine for next time.
# This file also builds in one go, wherever a build step can have a GPU:
#
#   buildah build --device nvidia.com/gpu=all -f images/qwen3-8b-fp8/Dockerfile .
#
# `podman build` takes the same flag. For BuildKit, use `./build.py build --executor buildkit`.
#
# The context is trtbake's repository, or the folder that `./build.py render --context DIR` writes.
# Optional secrets, none of which reaches a layer: hf_token, ca_bundle (a private CA) and pip_conf (a mirror).

# One base for compiling and serving: an engine loads only in the TensorRT version that built it.
ARG BASE_IMAGE=nvcr.io/nvidia/tritonserver:26.07-trtllm-python-py3
ARG RUNTIME_BASE_IMAGE=${BASE_IMAGE}


# trtbake and its libraries. They stay in a folder of their own, so the base's packages are never changed.
FROM ${BASE_IMAGE} AS tools
COPY src/trtbake/requirements.txt /tools/requirements.txt
RUN --mount=type=secret,id=ca_bundle \
    --mount=type=secret,id=pip_conf \
    if [ -s /run/secrets/ca_bundle ]; then export PIP_CERT=/run/secrets/ca_bundle; fi \
 && PIP_CONFIG_FILE=/run/secrets/pip_conf PIP_CONSTRAINT='' python3 -m pip install --quiet --no-cache-dir --no-compile \
      --require-hashes --no-deps --only-binary=:all: --target /tools/lib --requirement /tools/requirements.txt
COPY src/trtbake /tools/src/trtbake
COPY entrypoint/trtbake_server /tools/src/trtbake_server


# Plans the model and downloads its pinned files. The GPU and the base's tools are checked first.
FROM tools AS weights
ARG GPU=h100-sxm-80gb
ARG HF_ENDPOINT=https://huggingface.co
ARG BASE_IMAGE
COPY images/qwen3-8b-fp8 /recipe
RUN --mount=type=secret,id=hf_token \
    --mount=type=secret,id=ca_bundle \
    --mount=type=secret,id=pip_conf \
    python3 -I /tools/src/trtbake/stages fetch /recipe/recipe.yaml --gpu "${GPU}" --base "${BASE_IMAGE}"


# Compiles the engine on the GPU, and fills the Triton repository.
FROM weights AS engine
RUN python3 -I /tools/src/trtbake/stages compile /bundle


# The server. One layer for each part, the most stable first, so that a change moves few bytes.
FROM ${RUNTIME_BASE_IMAGE} AS runtime
ARG GPU=h100-sxm-80gb
COPY --from=engine /bundle/lib /opt/trtbake/lib
COPY --from=engine /bundle/engine /opt/trtbake/engine
COPY --from=engine /bundle/tokenizer /opt/trtbake/tokenizer
COPY --from=engine /bundle/licenses /opt/trtbake/licenses
COPY --from=engine /bundle/compiled /opt/trtbake/compiled
COPY --from=engine /bundle/entrypoint /opt/trtbake/entrypoint
COPY --from=engine /bundle/repository /opt/trtbake/repository
COPY --from=engine /bundle/manifest.json /opt/trtbake/manifest.json

LABEL org.opencontainers.image.title="qwen3-8b-fp8" \
      org.opencontainers.image.base.name="nvcr.io/nvidia/tritonserver:26.07-trtllm-python-py3" \
      dev.trtbake.toolchain="pytorch" \
      dev.trtbake.engine="TensorRT-LLM (PyTorch)" \
      dev.trtbake.release="26.07" \
      dev.trtbake.model="Qwen/Qwen3-8B-FP8" \
      dev.trtbake.gpu="${GPU}"
ENV HF_HUB_OFFLINE="1"
# Numeric, so that Kubernetes can tell that it is not root. Any other user works too.
USER 1000:1000
# The one place that Triton writes to, so that the rest can be read-only.
VOLUME /tmp
# Triton's HTTP, gRPC and metrics, and the OpenAI API.
EXPOSE 8000 8001 8002 9000
HEALTHCHECK --interval=10s --timeout=10s --start-period=3600s --retries=3 \
    CMD ["python3", "/opt/trtbake/entrypoint/trtbake_server/health.py"]
ENTRYPOINT ["python3", "/opt/trtbake/entrypoint/trtbake_server"]
CMD []

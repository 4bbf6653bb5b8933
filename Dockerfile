# One image for the head and for CPU and GPU workers. docs/clusters.md has the steps.

# pycld2 has no wheel for ARM, and the final image has no compiler.
FROM python:3.11-bookworm AS wheels
COPY constraints.txt /
RUN pip wheel --no-cache-dir --constraint /constraints.txt --wheel-dir /wheels pycld2

FROM python:3.11-slim-bookworm

# KubeRay starts Ray through bash, and its probes may call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*

# Such as [delta,mlflow-s3].
ARG EXTRAS=""
COPY constraints.txt pyproject.toml README.md /opt/tars/
COPY pipeline /opt/tars/pipeline
COPY tars /opt/tars/tars
COPY tars_model /opt/tars/tars_model
COPY --from=wheels /wheels /opt/wheels
RUN pip install --no-cache-dir --constraint /opt/tars/constraints.txt /opt/wheels/*.whl "/opt/tars${EXTRAS}"

RUN useradd --create-home --uid 1000 tars
USER 1000
WORKDIR /home/tars
ENV RAY_USAGE_STATS_ENABLED=0
# Where GKE mounts the GPU's driver and its tools.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENV PATH=$PATH:/usr/local/nvidia/bin
CMD ["tars", "--help"]

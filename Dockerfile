# Any Debian or Ubuntu base whose python3 is 3.11 or later.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

# g++ compiles `c:` subjects and serves nvcc, Triton and torch extensions need Python's headers,
# and Mesa runs `wgsl:` subjects on the CPU.
ARG PACKAGES="g++ python3-dev mesa-vulkan-drivers"
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates python3-venv ${PACKAGES} \
 && rm -rf /var/lib/apt/lists/*

# The extras to install, such as `all`. CUDA comes as wheels; only the driver is the host's.
ARG EXTRAS=dask
COPY . /src
RUN python3 -m venv /opt/ulpwatch \
 && /opt/ulpwatch/bin/pip install --no-cache-dir -c /src/constraints.txt "/src[${EXTRAS}]" \
 && rm -rf /src \
 && useradd --create-home --uid 10001 ulpwatch \
 && install -d -o ulpwatch -g ulpwatch /data

# Inside a container loopback is out of reach, so the server needs ULPWATCH_TOKEN to start.
ENV PATH=/opt/ulpwatch/bin:$PATH \
    ULPWATCH_HOST=0.0.0.0 \
    ULPWATCH_PORT=8000 \
    ULPWATCH_STORE=/data/store \
    ULPWATCH_CACHE=/data/cache \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['ULPWATCH_PORT'])); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
CMD ["ulpwatch", "serve"]

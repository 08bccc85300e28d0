# RepairRL itself. Build from the repository's root:
#   docker build --file docker/Dockerfile --tag repairrl .
FROM python:3.11-slim-bookworm AS installed
WORKDIR /opt/repairrl
COPY constraints.txt ./
# PyPI's torch for Linux brings gigabytes of CUDA libraries.
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu --constraint constraints.txt torch
COPY . .
# The first parse writes the parser's tables, which the user below could not.
RUN pip install --no-cache-dir --constraint constraints.txt --editable '.[rl,atari,verify]' \
    && repairrl check specs/minepump.spectra \
    && useradd --create-home --uid 1000 repairrl

# What docker/test.sh runs: the tests, with Java for a mounted Spectra.
# Spectra's published jars need Java 23, and Debian's is 17.
FROM installed AS test
COPY --from=eclipse-temurin:23-jre /opt/java/openjdk /opt/java/openjdk
ENV JAVA_HOME=/opt/java/openjdk
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir --constraint constraints.txt --editable '.[ray,dev]' \
    && chown repairrl /opt/repairrl
USER repairrl
ENTRYPOINT ["python", "-m", "pytest"]

FROM installed
USER repairrl
WORKDIR /home/repairrl
ENTRYPOINT ["repairrl"]
CMD ["--help"]

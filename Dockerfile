FROM python:3.14-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY estimators estimators
COPY stream stream
RUN python -m venv /opt/priorflow && /opt/priorflow/bin/pip install --no-cache-dir \
    '.[apprise,msk,oauth,registry]'

FROM python:3.14-slim
COPY --from=build /opt/priorflow /opt/priorflow
RUN useradd --create-home --uid 10001 priorflow \
    && install --directory --owner priorflow /home/priorflow/.cache
# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /home/priorflow
COPY examples examples
# Compiled kernels are cached on disk, and the installation is read-only to this user.
ENV PATH=/opt/priorflow/bin:$PATH NUMBA_CACHE_DIR=/home/priorflow/.cache/numba PYTHONUNBUFFERED=1
ENTRYPOINT ["priorflow"]
CMD ["--help"]

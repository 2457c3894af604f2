FROM python:3.14-slim

COPY pyproject.toml README.md LICENSE /source/
COPY handrail /source/handrail
RUN pip install --no-cache-dir "/source[tracing]" \
    && rm -r /source \
    && useradd --uid 10001 --create-home handrail

# Mount your app here, or build on this image and copy it in with its requirements.
WORKDIR /app
USER 10001
ENV PYTHONUNBUFFERED=1 HANDRAIL_LOG_FORMAT=json
CMD ["handrail", "worker"]

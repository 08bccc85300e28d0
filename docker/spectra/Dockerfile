# Runs a spectra-cli.jar that is mounted at /spectra/spectra-cli.jar, with libcudd.so beside it if there is one.
# It neither builds nor ships Spectra. To bake in your own copy instead, extend it:
#   FROM repairrl-spectra
#   COPY spectra-cli.jar /spectra/
# The published jars are compiled for Java 23.
ARG JAVA=23
FROM eclipse-temurin:${JAVA}-jre
WORKDIR /work
USER 65534:65534
ENTRYPOINT ["java", "-XX:MaxRAMPercentage=75", "-Djava.library.path=/spectra", "-jar", "/spectra/spectra-cli.jar"]

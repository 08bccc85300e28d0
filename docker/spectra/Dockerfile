# Runs a spectra-cli.jar that is mounted at /spectra/spectra-cli.jar, with libcudd.so beside it if there is one.
# It neither builds nor ships Spectra. To bake in your own copy instead, extend it:
#   FROM repairrl-spectra
#   COPY spectra-cli.jar /spectra/
FROM eclipse-temurin:17-jre
WORKDIR /work
USER 65534:65534
ENTRYPOINT ["java", "-XX:MaxRAMPercentage=75", "-Djava.library.path=/spectra", "-jar", "/spectra/spectra-cli.jar"]

# Spark with the connector. Its context is client/spark/target, after `make spark-jar`.
FROM apache/spark:4.0.1-python3
COPY shardflight-spark.jar /opt/shardflight/

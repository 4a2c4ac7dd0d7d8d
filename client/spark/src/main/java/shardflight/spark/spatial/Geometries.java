package shardflight.spark.spatial;

import org.locationtech.jts.geom.Coordinate;
import org.locationtech.jts.geom.Envelope;
import org.locationtech.jts.geom.Geometry;
import org.locationtech.jts.geom.GeometryFactory;
import org.locationtech.jts.geom.PrecisionModel;
import org.locationtech.jts.io.ParseException;
import org.locationtech.jts.io.WKBReader;
import org.locationtech.jts.io.WKBWriter;
import org.locationtech.jts.io.WKTReader;
import org.locationtech.jts.io.WKTWriter;

/** Geometry as Spark holds it: WKB, or WKT in a string. */
final class Geometries {
    private static final GeometryFactory FACTORY = new GeometryFactory();
    private static final Envelope GLOBE = new Envelope(-180, 180, -90, 90);

    private Geometries() {}

    static Geometry read(Object value) {
        try {
            return value instanceof byte[]
                    ? new WKBReader(FACTORY).read((byte[]) value)
                    : new WKTReader(FACTORY)
                            .read(value.toString().strip().replaceFirst("(?i)^SRID=4326;", ""));
        } catch (ParseException error) {
            throw new IllegalArgumentException(
                    "A geometry is neither WKB nor WKT: " + error.getMessage(), error);
        }
    }

    static byte[] wkb(Geometry geometry) {
        return new WKBWriter(2, org.locationtech.jts.io.ByteOrderValues.LITTLE_ENDIAN)
                .write(geometry);
    }

    /** With every digit: by default, JTS keeps 16 decimals. */
    static String wkt(Geometry geometry) {
        WKTWriter writer = new WKTWriter();
        writer.setPrecisionModel(
                new PrecisionModel() {
                    private static final long serialVersionUID = 1;

                    @Override
                    public int getMaximumSignificantDigits() {
                        return org.locationtech.jts.io.OrdinateFormat.MAX_FRACTION_DIGITS;
                    }
                });
        return writer.write(geometry);
    }

    static Geometry point(double x, double y) {
        return FACTORY.createPoint(new Coordinate(x, y));
    }

    static Geometry envelope(double west, double south, double east, double north) {
        if (west > east || south > north) {
            throw new IllegalArgumentException(
                    "ST_MakeEnvelope takes west, south, east, north; cut a box at the antimeridian in two.");
        }
        return FACTORY.toGeometry(new Envelope(west, east, south, north));
    }

    /** The server refuses any other in a request. */
    static boolean isAskable(Geometry geometry) {
        return !geometry.isEmpty()
                && GLOBE.covers(geometry.getEnvelopeInternal())
                && geometry.isValid();
    }
}

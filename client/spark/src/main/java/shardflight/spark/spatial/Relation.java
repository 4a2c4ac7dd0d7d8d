package shardflight.spark.spatial;

import java.util.Map;
import java.util.function.Supplier;
import org.locationtech.jts.geom.Geometry;
import org.locationtech.jts.operation.relateng.RelateNG;
import org.locationtech.jts.operation.relateng.RelatePredicate;
import org.locationtech.jts.operation.relateng.TopologyPredicate;

/** PostGIS's relations, as Spark evaluates them where the server cannot. */
enum Relation implements scala.Function2<Object, Object, Object> {
    ST_INTERSECTS("intersects", RelatePredicate::intersects),
    ST_DISJOINT("disjoint", RelatePredicate::disjoint),
    ST_EQUALS("equals", RelatePredicate::equalsTopo),
    ST_COVERS("covers", RelatePredicate::covers),
    ST_COVEREDBY("covered_by", RelatePredicate::coveredBy),
    ST_CONTAINS("st_contains", RelatePredicate::contains),
    ST_WITHIN("st_within", RelatePredicate::within),
    ST_TOUCHES("st_touches", RelatePredicate::touches),
    ST_OVERLAPS("st_overlaps", RelatePredicate::overlaps),
    ST_CROSSES("st_crosses", RelatePredicate::crosses);

    /** Its name in a request's {@code join}. */
    final String key;

    private final Supplier<TopologyPredicate> test;

    Relation(String key, Supplier<TopologyPredicate> test) {
        this.key = key;
        this.test = test;
    }

    /** The relation that holds when the operands change places. */
    Relation converse() {
        return Map.of(
                        ST_COVERS,
                        ST_COVEREDBY,
                        ST_COVEREDBY,
                        ST_COVERS,
                        ST_CONTAINS,
                        ST_WITHIN,
                        ST_WITHIN,
                        ST_CONTAINS)
                .getOrDefault(this, this);
    }

    @Override
    public Object apply(Object left, Object right) {
        if (left == null || right == null) {
            return null;
        }
        Geometry first = Geometries.read(left);
        Geometry second = Geometries.read(right);
        if (first.isEmpty() || second.isEmpty()) {
            return this == ST_DISJOINT || this == ST_EQUALS && first.isEmpty() && second.isEmpty();
        }
        return RelateNG.relate(first, second, test.get());
    }
}

package shardflight;

import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import org.apache.lucene.index.PointValues;
import org.apache.lucene.index.PointValues.Relation;

/** Finds the cell at one end of a segment's points. Lucene 8 hides its tree, so the bound is sought by its estimates. */
final class PointCells {
    /** The points from `bound` to the end. */
    private record Beyond(byte[] bound, boolean highest) implements PointValues.IntersectVisitor {
        @Override
        public Relation compare(byte[] min, byte[] max) {
            if (holds(min) && holds(max)) {
                return Relation.CELL_INSIDE_QUERY;
            }
            return holds(min) || holds(max) ? Relation.CELL_CROSSES_QUERY : Relation.CELL_OUTSIDE_QUERY;
        }

        @Override
        public void visit(int doc) {}

        @Override
        public void visit(int doc, byte[] value) {}

        private boolean holds(byte[] value) {
            int order = Arrays.compareUnsigned(value, 0, bound.length, bound, 0, bound.length);
            return highest ? order >= 0 : order <= 0;
        }
    }

    private PointCells() {}

    /** Adds the narrowest cell that seems to hold `points`, or else one with all of the segment's. */
    static void collect(PointValues values, boolean highest, long points, List<PointEnds.Cell> cells) throws IOException {
        byte[] bound = new byte[values.getBytesPerDimension()];
        Arrays.fill(bound, (byte) (highest ? 0 : -1));
        Beyond beyond = new Beyond(bound, highest);
        // An estimate counts half of a leaf that the bound cuts, however few of its points lie beyond.
        long wanted = Math.min(points + 1024, values.estimatePointCount(beyond));
        for (int bit = 0; bit < Byte.SIZE * bound.length; bit++) {
            byte mask = (byte) (0x80 >> (bit & 7));
            bound[bit >> 3] ^= mask;
            if (values.estimatePointCount(beyond) < wanted) {
                bound[bit >> 3] ^= mask;
            }
        }
        cells.add(new PointEnds.Cell(bound, Math.min(points, values.size())));
    }
}

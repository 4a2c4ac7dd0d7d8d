package shardflight;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import org.apache.lucene.index.IndexReader;
import org.apache.lucene.index.LeafReaderContext;
import org.apache.lucene.index.PointValues;
import org.apache.lucene.search.PointRangeQuery;
import org.apache.lucene.search.Query;

/** Finds the highest or lowest values of a field from the BKD tree's inner nodes, reading no document. */
final class PointEnds {
    /** A part of the tree: its bound on the far side from the wanted end, and its number of points. */
    record Cell(byte[] bound, long size) {}

    private PointEnds() {}

    /** A range from one end that holds at least `points` points, or null if that is all of them. */
    static Query covering(IndexReader reader, String field, boolean highest, long points) throws IOException {
        List<Cell> cells = new ArrayList<>();
        for (LeafReaderContext leaf : reader.leaves()) {
            PointValues values = leaf.reader().getPointValues(field);
            if (values != null) {
                PointCells.collect(values, highest, points, cells);
            }
        }
        Comparator<Cell> ascending = (left, right) -> Arrays.compareUnsigned(left.bound, right.bound);
        cells.sort(highest ? ascending.reversed() : ascending);
        long covered = 0;
        for (Cell cell : cells) {
            covered += cell.size;
            if (covered >= points) {
                byte[] end = new byte[cell.bound.length];
                Arrays.fill(end, (byte) (highest ? -1 : 0));
                byte[] bound = withBothZeros(cell.bound, highest);
                return range(field, highest ? bound : end, highest ? end : bound);
            }
        }
        return null;
    }

    /** The index puts -0.0 (7F FF...) just before 0.0 (80 00...), but to a sort they are a tie. */
    private static byte[] withBothZeros(byte[] bound, boolean highest) {
        byte[] zero = new byte[bound.length];
        byte[] negativeZero = new byte[bound.length];
        Arrays.fill(negativeZero, (byte) -1);
        zero[0] = Byte.MIN_VALUE;
        negativeZero[0] = Byte.MAX_VALUE;
        boolean isZero = Arrays.equals(bound, zero) || Arrays.equals(bound, negativeZero);
        return !isZero ? bound : highest ? negativeZero : zero;
    }

    private static Query range(String field, byte[] lowest, byte[] highest) {
        return new PointRangeQuery(field, lowest, highest, 1) {
            @Override
            protected String toString(int dimension, byte[] value) {
                return Arrays.toString(value);
            }
        };
    }
}

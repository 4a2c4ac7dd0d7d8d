package shardflight;

import java.io.IOException;
import java.util.List;
import org.apache.lucene.index.PointValues;
import org.apache.lucene.index.PointValues.PointTree;

/** Finds the cells at one end of a segment's points, by walking the BKD tree's inner nodes. */
final class PointCells {
    private PointCells() {}

    /** Adds the cells nearest the end until they hold `points`. */
    static void collect(PointValues values, boolean highest, long points, List<PointEnds.Cell> cells) throws IOException {
        collect(values.getPointTree(), highest, points, cells);
    }

    /** Returns how many points the added leaves hold. */
    private static long collect(PointTree node, boolean highest, long points, List<PointEnds.Cell> cells) throws IOException {
        PointTree left = node.clone();
        if (!left.moveToChild()) {
            cells.add(new PointEnds.Cell((highest ? node.getMinPackedValue() : node.getMaxPackedValue()).clone(), node.size()));
            return node.size();
        }
        PointTree right = node.clone();
        right.moveToChild();
        right.moveToSibling();
        long found = collect(highest ? right : left, highest, points, cells);
        return found >= points ? found : found + collect(highest ? left : right, highest, points - found, cells);
    }
}

package shardflight;

import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.lucene.index.LeafReader;

/** The columns to read. They are named once for many segments, since each call from Python waits for the GIL. */
public final class Projection {
    interface Opener {
        ColumnReader open(LeafReader leaf, String segmentId) throws IOException;
    }

    final boolean source;
    final boolean id;
    final boolean routing;
    /** The mapping's stored fields to read, each with whether it is binary. */
    final Map<String, Boolean> storedFields = new HashMap<>();
    final List<Opener> columns = new ArrayList<>();
    /** If set, the column of _source has only the documents that it leaves alone. */
    MemberPicker picker;
    Engine.Deriver deriver = Engine.Deriver.NONE;

    public Projection(boolean source, boolean id, boolean routing) {
        this.source = source;
        this.id = id;
        this.routing = routing;
    }

    public void addNumbers(String field) {
        columns.add((leaf, segmentId) -> new NumberReader(leaf, field));
    }

    public void addTerms(String field, boolean addresses) {
        columns.add((leaf, segmentId) -> new TermReader(leaf, segmentId, field, addresses));
    }

    public void addVectors(String field) {
        columns.add((leaf, segmentId) -> new VectorReader(leaf, field));
    }

    public void addStoredField(String field, boolean binary) {
        storedFields.put(field, binary);
    }

    public void pickMembers(String[] paths, String[] watched, boolean closed) {
        picker = new MemberPicker(paths, watched, closed);
    }

    public void derive(Engine.Model model) {
        deriver = model.deriver();
    }
}
